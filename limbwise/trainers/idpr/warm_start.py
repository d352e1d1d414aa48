"""Initialising a part network from a trained one, matching parts and types."""

from collections.abc import Callable

import numpy as np
from torch import nn

from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.relations import Relations
from limbwise.structures.skeleton import Skeleton
from limbwise.trainers.network.warm_start import PretrainedWeights, WarmStartFactory, match_names


def create_warm_start(
    weights: PretrainedWeights,
    build_network: Callable[[], nn.Module],
    skeleton: Skeleton,
    relations: Relations,
) -> WarmStartFactory:
    """Parts and edges are matched by name, and each type to the nearest old type of its edge."""
    parts = PartTree(skeleton)
    old_parts = PartTree(weights.description.skeleton)
    old_relations = Relations(
        old_parts.parents, weights.arrays["type_counts"], weights.arrays["type_means"]
    )
    old_edges = match_names(
        _list_edge_names(parts, relations), _list_edge_names(old_parts, old_relations)
    )
    type_rows: list[int | None] = []
    for means, old_edge in zip(relations.means, old_edges, strict=True):
        if old_edge is None:
            type_rows += [None] * len(means)
            continue
        old_means = old_relations.means[old_edge, : old_relations.counts[old_edge]]
        nearest = np.linalg.norm(means[:, None] - old_means, axis=-1).argmin(axis=1)
        type_rows += (old_edge * old_relations.means.shape[1] + nearest).tolist()
    part_rows = match_names(parts.names, old_parts.names)
    return WarmStartFactory(
        build_network,
        weights.serialised_state,
        {"part_head.": part_rows, "type_head.": type_rows, "fc8.": []},
    )


def _list_edge_names(parts: PartTree, relations: Relations) -> list[tuple[str, str]]:
    return [(parts.names[source], parts.names[neighbour]) for source, neighbour in relations.edges]
