"""Trains and times sleap-nn. `benchmarks.video` runs this file in sleap-nn's own environment.

Arguments: train LABELS SECONDS DIRECTORY, or predict VIDEO INSTANCE_COUNT DIRECTORY.
"""

import json
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import lightning
import numpy as np
import sleap_io
from sleap_nn.config_generator import ConfigGenerator
from sleap_nn.inference import predict
from sleap_nn.training.model_trainer import ModelTrainer

_TIME_FRACTIONS = {"centroid": 1 / 3, "instance": 2 / 3}
_PEAK_THRESHOLD = 0.01  # A briefly trained network has few peaks above the default of 0.2.
_VALIDATION_FRAMES = 8  # Few, so that nearly all of its time goes to training steps.


def train_networks(labels_path: str, seconds: float, directory: Path) -> None:
    """Its own automatic top-down configuration, with a time limit on each network."""
    generator = ConfigGenerator.from_slp(labels_path).auto(view="top")
    configs = {
        "centroid": generator.build_centroid(),
        "instance": generator.build_centered_instance(),
    }
    labels = sleap_io.load_slp(labels_path)
    indices = list(range(len(labels)))
    train, validation = indices[:-_VALIDATION_FRAMES], indices[-_VALIDATION_FRAMES:]
    for name, config in configs.items():
        # Like ours, it decodes each frame once. That is not counted as training time.
        config.data_config.data_pipeline_fw = "torch_dataset_cache_img_memory"
        config.trainer_config.update(
            ckpt_dir=str(directory),
            run_name=name,
            save_ckpt=True,
            use_wandb=False,
            zmq={"controller_port": None, "publish_port": None},
            visualize_preds_during_training=False,
            enable_progress_bar=False,
        )
        limit = timedelta(seconds=seconds * _TIME_FRACTIONS[name])
        trainer = ModelTrainer.get_model_trainer_from_config(
            config, train_labels=[labels.extract(train)], val_labels=[labels.extract(validation)]
        )
        with mock.patch.object(lightning, "Trainer", partial(lightning.Trainer, max_time=limit)):
            trainer.train()
        print(f"{name}: {trainer.trainer.global_step} steps", file=sys.stderr)


def predict_video(video: str, instance_count: int, directory: Path) -> None:
    """Writes COCO results, and the seconds from loading the networks to saving a .slp file."""
    start = time.perf_counter()
    labels = predict(
        video,
        model_paths=[str(directory / name) for name in _TIME_FRACTIONS],
        max_instances=instance_count,
        peak_threshold=_PEAK_THRESHOLD,
        output_path=str(directory / "predictions.slp"),
    )
    (directory / "seconds.json").write_text(json.dumps(time.perf_counter() - start))
    results = [
        {
            "image_id": int(frame.frame_idx),
            "file_name": video,
            "frame": int(frame.frame_idx),
            "score": float(np.nan_to_num(instance.score)),
            "keypoints": np.nan_to_num(
                np.where(np.isnan(instance.numpy()[:, :1]), 0, instance.numpy(scores=True))
            )
            .ravel()
            .tolist(),
        }
        for frame in labels
        for instance in frame.instances
        if np.isfinite(instance.numpy()).any()
    ]
    (directory / "predictions.json").write_text(json.dumps(results))


if __name__ == "__main__":
    command, path, number, output_directory = sys.argv[1:]
    if command == "train":
        train_networks(path, float(number), Path(output_directory))
    else:
        predict_video(path, int(number), Path(output_directory))
