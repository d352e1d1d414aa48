"""Initialising an R-CNN from a trained one, matching outputs by name."""

from collections.abc import Callable

from torch import nn

from limbwise.models.rcnn.config import Vocabulary
from limbwise.trainers.network.warm_start import (
    PretrainedWeights,
    RowMapping,
    WarmStartFactory,
    match_names,
)


def create_warm_start(
    weights: PretrainedWeights, build_network: Callable[[], nn.Module], new: Vocabulary
) -> WarmStartFactory:
    old = weights.description.architecture.vocabulary
    keypoints = match_names(
        *(each.skeleton.keypoints if each.skeleton else () for each in (new, old))
    )
    rows: RowMapping = {
        "pose_head.": keypoints,
        "heatmap_head.output.": keypoints,
        "tree_head.": [],  # Its parts and types are learned again.
        "action_head.": match_names(new.actions, old.actions),
        "class_head.": match_names((0, *new.categories), (0, *old.categories)),
        "proposal_head.output.": match_names(
            (*range(4), *new.categories), (*range(4), *old.categories)
        ),
    }
    return WarmStartFactory(build_network, weights.serialised_state, rows)
