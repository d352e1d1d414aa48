"""The message kernel against the authors' algorithm. Both give every root cell's score."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax

from benchmarks import envelope_baseline
from benchmarks.subjects import load_idpr_subject
from benchmarks.timing import measure_best_seconds
from limbwise.media.images import read_image
from limbwise.models.tree.grid import Level, ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.solver import solve_levels
from limbwise.models.tree.weights import TreeWeights

_IMAGE_COUNT = 12
_GPU_COPIES = 16
_TOLERANCE = 1e-5


def run(reference: str | None, images: Path | None) -> dict[str, object]:
    model, paths, reference = load_idpr_subject(reference, images)
    paths = paths[-_IMAGE_COUNT:]
    levels = [
        level.maps.to_host()
        for path in paths
        for level in model.extractor.extract_pyramids([read_image(path)])[1]
    ]
    cases = list(_generate_other_cases(model.parts.parents))
    result = _compare_solvers(model.tree, levels) | {"network": reference}
    if torch.cuda.is_available():
        result["gpu"] = _compare_solvers(model.tree, levels, _GPU_COPIES) | {
            "other_cases": {
                name: _compare_solvers(tree, [maps], _GPU_COPIES) for name, tree, maps in cases
            }
        }
    return result | {
        "other_cases": {name: _compare_solvers(tree, [maps]) for name, tree, maps in cases}
    }


def _compare_solvers(
    tree: TreeModel, levels: Sequence[ScoreMaps], copies: int = 0
) -> dict[str, object]:
    """With `copies`, the GPU solves that many copies of each level; the time is per copy."""
    inputs = [Level(maps, np.eye(2, 3)) for maps in levels]
    if copies:
        inputs = [
            level._replace(
                maps=ScoreMaps(*(torch.tensor(array, device="cuda") for array in level.maps))
            )
            for level in inputs * copies
        ]

    def solve_with_baseline() -> list[np.ndarray]:
        return [envelope_baseline.compute_root_scores(tree, maps) for maps in levels]

    def solve_with_kernels() -> list[np.ndarray]:
        return [solved.root_scores for _, solved in solve_levels(tree, inputs)]

    difference = max(
        float(np.abs(actual - expected).max() / np.abs(expected).max())
        for actual, expected in zip(
            solve_with_kernels(), solve_with_baseline() * max(copies, 1), strict=True
        )
    )
    if not difference <= _TOLERANCE:
        raise AssertionError(f"the scores differ by {difference:.2g} of their magnitude")
    baseline_seconds, seconds = measure_best_seconds(solve_with_baseline, solve_with_kernels)
    seconds /= max(copies, 1)
    return {
        "ratio": round(baseline_seconds / seconds, 2),
        "baseline_seconds": round(baseline_seconds, 6),
        "seconds": round(seconds, 6),
        "levels": len(levels),
        "cells": sum(maps.parts[0].size for maps in levels),
        "relative_difference": difference,
    }


def _generate_other_cases(parents: np.ndarray) -> Iterator[tuple[str, TreeModel, ScoreMaps]]:
    """Maps that the bounds were not designed for. Noise and weak springs prune least."""
    rng = np.random.default_rng(0)
    cases = {  # Rows, columns, T, roughness of the maps, stiffness of the springs.
        "flat": (48, 32, 13, 0, 0.3),
        "random": (48, 32, 13, 5, 0.3),
        "random_slack_springs": (48, 32, 13, 5, 0.001),
        "tiny": (5, 5, 13, 5, 0.3),
        "large": (160, 160, 13, 5, 0.3),
        "large_slack_springs": (160, 160, 4, 5, 0.001),
        **{f"types_{count}": (48, 32, count, 5, 0.3) for count in (1, 2, 6, 24)},
    }
    edges = 2 * (len(parents) - 1)
    for name, (rows, columns, count, roughness, stiffness) in cases.items():
        relations = Relations(parents, np.full(edges, count), rng.normal(0, 3, (edges, count, 2)))
        weights = TreeWeights.create_constant(relations, evidence=1, quadratic=stiffness)
        parts = roughness * rng.standard_normal((len(parents), rows, columns), np.float32) - 8
        types = roughness * rng.standard_normal((edges, count, rows, columns), np.float32)
        yield (
            name,
            TreeModel(relations, weights.vector),
            ScoreMaps(parts, log_softmax(types, axis=1)),
        )
