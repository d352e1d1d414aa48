"""Both methods trained and run on a GPU, compared with a CPU."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

import limbwise
from limbwise.media.images import list_images
from limbwise.models.rcnn.batching import iterate_input_batches
from limbwise.runtime.executor import Replica
from limbwise.trainers.network.checkpoints import WEIGHTS_FILE, read_weights
from limbwise.trainers.network.data_loading import iterate_training_batches
from limbwise.trainers.network.training_module import wrap_training_module
from tests.helpers import LEARNING, TINY, TINY_PATCH, TINY_RCNN, create_training_loop, run_pipeline
from tests.unit.models.rcnn.factories import create_architecture, create_model


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("demo-idpr", TINY),
        ("demo-idpr", TINY_PATCH),
        ("demo-rcnn", [*TINY_RCNN, "network.keypoint_head=idpr"]),
    ],
)
def test_replayed_passes_give_the_cpus_gradients_without_synchronising(
    cuda, tmp_path, recipe, overrides
):
    loop = create_training_loop(tmp_path, recipe, overrides)
    cpu = torch.device("cpu")
    batches = list(iterate_training_batches(loop.examples, 4, range(3), Replica(0, 1, cpu, print)))
    gpu_batches = list(
        iterate_training_batches(loop.examples, 4, range(3), Replica(0, 1, cuda, print))
    )
    torch.testing.assert_close(gpu_batches, batches, check_device=False, equal_nan=True)

    torch.manual_seed(0)
    network = loop.build_network()
    results = []
    for device, device_batches in ((cpu, batches), (cuda, gpu_batches)):
        network_copy = copy.deepcopy(network).to(device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            passes = wrap_training_module(
                network_copy, device_batches[0], loop.config, Replica(0, 1, device, print)
            )
        torch.cuda.set_sync_debug_mode("error")
        try:
            for batch in device_batches[1:]:
                network_copy.zero_grad()
                loss = sum(passes(*batch.values()).values())
                loss.backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        results.append(
            (loss.item(), torch.cat([p.grad.cpu().ravel() for p in network_copy.parameters()]))
        )
    (expected_loss, expected_gradient), (loss, gradient) = results
    assert loss == pytest.approx(expected_loss, rel=1e-3)
    assert (gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()


def run_on_both_devices(directory, predict_keypoints):
    results = []
    for available in (True, False):
        with mock.patch("torch.cuda.is_available", return_value=available):
            results.append(predict_keypoints(limbwise.load(directory)))
    return results


def test_idpr_learns_and_predicts_as_on_a_cpu(cuda, tmp_path, scenes):
    overrides = [*TINY, *LEARNING, "inference.precision=fp32", "inference.views=[{degrees: 15}]"]
    scores, run = run_pipeline(tmp_path, overrides)
    assert scores["pcp"] > 45
    images = list_images(scenes / "lsp/images")

    def predict_keypoints(model):
        search = model.search(images[0])
        results = [
            *model.predict_batch(images),
            search.best(3),
            search.best(pinned={"neck": (20, 20)}),
        ]
        return np.stack(
            [np.c_[p.keypoints, 10 * p.keypoint_scores] for people in results for p in people]
        )

    actual, expected = run_on_both_devices(run.model_directory, predict_keypoints)
    assert (abs(actual - expected) < 0.2).mean() > 0.97


def test_the_rcnn_learns_and_predicts_as_on_a_cpu(cuda, tmp_path, groups):
    overrides = ["data.scenes=300", "inference.precision=fp32", "network.keypoint_head=idpr"]
    scores, run = run_pipeline(tmp_path, overrides, "demo-rcnn")
    assert scores["person_ap"] > 70
    assert scores["apk"] > 30

    def predict_keypoints(model):
        results = model.predict_batch(list_images(groups / "coco/val"), 1, 0)
        return np.stack([people[0].keypoints for people in results])

    actual, expected = run_on_both_devices(run.model_directory, predict_keypoints)
    assert (abs(actual - expected) < 0.3).mean() > 0.9


@pytest.mark.parametrize("boxes", [None, [np.array([[5.0, 5, 40, 30]])] * 2])
def test_the_rcnn_detector_does_not_synchronise(cuda, boxes):
    detector = create_model(create_architecture()).detector
    images = [np.zeros((60, 90, 3), np.uint8)] * 2
    ((_, batch),) = iterate_input_batches(detector.extractor, images, boxes)
    with torch.inference_mode():
        expected = detector(*batch)
        torch.cuda.set_sync_debug_mode("error")
        try:
            detections = detector(*batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert detections.scores.is_cuda
    torch.testing.assert_close(detections, expected)


def train_replica(rank, world_size, loop, rendezvous):
    if world_size > 1:  # NCCL does not support two replicas on one GPU.
        backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"
        torch.distributed.init_process_group(backend, rendezvous, rank=rank, world_size=world_size)
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device("cuda", rank % torch.cuda.device_count())
    loop(Replica(rank, world_size, device, lambda *_: None))


def test_two_replicas_learn_what_one_does(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    weights = []
    for count in (1, 2):
        overrides = [*TINY, "training.optimizer=sgd", "training.compile=true"]
        overrides += ["network.backbone=test_vit", "training.cuda_graphs=true"]
        loop = create_training_loop(tmp_path / str(count), "demo-idpr", overrides)
        torch.multiprocessing.spawn(
            train_replica, (count, loop, (tmp_path / "rendezvous").as_uri()), count
        )
        weights.append(read_weights(loop.checkpoints.directory / WEIGHTS_FILE))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
