import pytest

from limbwise.cluster.resources import (
    Allocation,
    Node,
    Resources,
    allocate_resources,
    count_concurrent_trials,
)
from limbwise.cluster.search import SearchConfig
from limbwise.errors import LimbwiseError
from limbwise.recipes.loading import load_recipe
from limbwise.recipes.variation import are_trials_small


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([Node(1, 0)], Allocation(1, 1, False, 1, 0)),
        ([Node(16, 0)], Allocation(2, 8, False, 8, 0)),
        ([Node(2, 0)] * 3, Allocation(2, 2, False, 6, 0)),
        ([Node(4, 0), Node(6, 2), Node(6, 2)], Allocation(4, 1, True, 12, 0.3333)),
    ],
)
def test_default_allocations_fit_their_nodes(nodes, expected):
    assert allocate_resources(Resources(), nodes, batch_size=16) == expected


@pytest.mark.parametrize(
    ("requested", "node", "message"),
    [
        (Resources(workers=2), Node(8, 1), r"resources\.workers is 2.*1 GPUs"),
        (Resources(actors=3), Node(2, 0), r"resources\.actors is 3"),
        (Resources(workers=8), Node(8, 0), r"training\.batch_size is 4"),
    ],
)
def test_an_unsatisfiable_request_is_rejected(requested, node, message):
    with pytest.raises(LimbwiseError, match=message):
        allocate_resources(requested, [node], batch_size=4)


@pytest.mark.parametrize(
    ("trials", "node", "is_small", "expected_count", "expected_gpus"),
    [
        (None, Node(16, 1), True, 2, 0.5),
        (None, Node(16, 1), False, 1, 1),
        (None, Node(4, 1), True, 1, 1),
        (5, Node(16, 2), False, 5, 0.3333),
    ],
)
def test_trials_share_a_gpu_if_small_or_if_asked(
    trials, node, is_small, expected_count, expected_gpus
):
    requested = Resources(workers=1, trials=trials)
    count = count_concurrent_trials(requested, [node], 8, is_small)
    allocation = allocate_resources(requested, [node], 16, count)
    assert (count, allocation.worker_resources["GPU"]) == (expected_count, expected_gpus)


def test_the_workers_of_one_trial_never_share_a_gpu():
    with pytest.raises(LimbwiseError, match="enough for 1 in each of 2 trials"):
        allocate_resources(Resources(workers=2), [Node(16, 2)], 16, trial_count=2)


@pytest.mark.parametrize(
    ("recipe", "key", "expected"),
    [
        ("idpr-lsp", "types", True),
        ("idpr-lsp", "network.backbone", False),
        ("idpr-lsp-paper", "types", False),
        ("rcnn-coco", "training.lr", False),
    ],
)
def test_only_light_networks_count_as_small(recipe, key, expected):
    assert are_trials_small(load_recipe(recipe, []), SearchConfig(space={key: [1]})) == expected
