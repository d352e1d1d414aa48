"""Learning the tree model's weights: alternate mining with solving until the duality gap closes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter
from pydantic_core import to_json
from scipy import sparse

from limbwise.config import Config
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.weights import TreeWeights
from limbwise.runtime.cache import Stage
from limbwise.runtime.executor import Pool
from limbwise.runtime.progress import console, show_progress
from limbwise.runtime.sharding import map_items, map_shards
from limbwise.runtime.storage import StoredPath, write_file
from limbwise.trainers.run import Run
from limbwise.trainers.svm import mining
from limbwise.trainers.svm.solver import Constraints, Regulariser, SvmSolver

_SVM_STAGE = Stage("svm", version=1)
_LEVELS_PER_SHARD = 32  # A GPU solves a shard as one batch.
_FLOOR = 0.001
_POSITIVE_COST = 2
_HAND_SET_STIFFNESS = 0.3
# A negative's group is its file's number in the high bits and its root cell in the low ones.
_FIRST_NEGATIVE_GROUP = 1 << 32


class SvmConfig(Config):
    objective: Literal["loss_augmented", "hinge"] = "loss_augmented"
    """`hinge` is the paper's. `loss_augmented` also ranks each true pose above wrong ones."""
    c: float = Field(0.002, gt=0)
    """The cost of slack in classifying instances against background."""
    ranking_c: float = Field(1, gt=0)
    """The cost of slack in ranking poses."""
    gap: float = Field(0.05, gt=0, lt=1)
    """The relative duality gap at which a pass ends."""
    latent_passes: int = Field(2, ge=1)
    max_rounds: int = Field(30, ge=2)
    """The maximum number of mining rounds in each pass."""
    cache_size: int = Field(20_000, ge=2)
    """In constraints."""


@dataclass(frozen=True)
class SvmFit:
    weights: list[float]
    rounds: list[dict[str, float]]


def create_hand_set_tree(relations: Relations, stiffness: float = _HAND_SET_STIFFNESS) -> TreeModel:
    """The weight 1 / parts for every log-probability, and equal springs."""
    part_weight = 1 / len(relations.parents)
    weights = TreeWeights.create_constant(
        relations, evidence=part_weight, quadratic=stiffness * part_weight
    )
    return TreeModel(relations, weights.vector)


def create_initial_state(
    objective: str, relations: Relations, stiffness: float = _HAND_SET_STIFFNESS
) -> tuple[TreeModel, Regulariser]:
    def create_vector(**values: float) -> np.ndarray:
        return TreeWeights.create_constant(relations, **values).vector

    floor = create_vector(evidence=_FLOOR, quadratic=_FLOOR, linear=-np.inf, bias=-np.inf)
    if objective == "hinge":
        initial = create_vector(evidence=0.01, quadratic=0.01)
        spread = create_vector(evidence=1, quadratic=1, linear=1, bias=100)
        return TreeModel(relations, initial), Regulariser(0 * initial, spread, floor)
    # A few hundred poses underdetermine thousands of weights, so the regulariser is centred on
    # the hand-set values.
    prior = np.maximum(create_hand_set_tree(relations, stiffness).weights.vector, floor)
    part_weight = 1 / len(relations.parents)
    spring = stiffness * part_weight
    spread = create_vector(evidence=part_weight, quadratic=spring, linear=spring, bias=10)
    return TreeModel(relations, prior), Regulariser(prior, spread, floor)


@dataclass(frozen=True)
class StructuredSvm:
    config: SvmConfig
    relations: Relations
    pool: Pool[Any]
    positive_files: Sequence[StoredPath]
    negative_files: Sequence[StoredPath]
    stiffness: float = _HAND_SET_STIFFNESS
    """The quadratic cost of the springs that the weights are regularised towards."""

    def fit(self) -> SvmFit:
        config = self.config
        tree, regulariser = create_initial_state(config.objective, self.relations, self.stiffness)
        rounds: list[dict[str, float]] = []
        solver = None
        for pass_number in range(1, config.latent_passes + 1):
            features = map_items(
                self.pool, partial(mining.find_latent_positive, tree), self.positive_files
            )
            positives = self._create_constraints(
                features, 1, np.arange(len(features)), _POSITIVE_COST * config.c
            )
            previous = solver
            solver = SvmSolver(regulariser, positives, config.cache_size)
            if previous is not None:  # Unlike ranking constraints, negatives stay valid.
                solver.add(previous.cache[previous.cache.groups >= _FIRST_NEGATIVE_GROUP])

            title = f"Structured SVM, pass {pass_number}"
            with show_progress(title, config.max_rounds) as update_progress:
                best_tree = tree
                best_primal = np.inf
                for round_number in range(1, config.max_rounds + 1):
                    mined, loss = self._mine_constraints(tree, positives, solver.cache)
                    primal = regulariser.compute_penalty(tree.weights.vector) + loss
                    if primal < best_primal:
                        best_tree = tree
                        best_primal = primal
                    solver.add(mined)
                    solver.solve(config.gap / 5)
                    gap = 1 - solver.compute_dual() / best_primal if best_primal else 0
                    rounds.append(
                        {
                            "primal": best_primal,
                            "dual": solver.compute_dual(),
                            "gap": gap,
                            "constraints": len(solver.cache),
                        }
                    )
                    update_progress(round_number, f"duality gap {gap:.1%}")
                    if gap <= config.gap:
                        break
                    tree = TreeModel(self.relations, solver.weights)
            tree = best_tree
        if gap > config.gap:
            console.print(
                f"The SVM stopped at a gap of {gap:.1%}. Raise svm.max_rounds to close it."
            )
        return SvmFit(tree.weights.vector.tolist(), rounds)

    def fit_cached(self, run: Run, inputs: Sequence[Any]) -> SvmFit:
        """As a cached stage, with its rounds in the log. `inputs` must determine the rest."""
        directory = run.cache.run(
            _SVM_STAGE,
            [*inputs, self.config],
            lambda directory: write_file(directory / "fit.json", to_json(self.fit())),
        )
        fit = TypeAdapter(SvmFit).validate_json((directory / "fit.json").read_bytes())
        for step, values in enumerate(fit.rounds):
            run.log.log_metrics({f"svm/{name}": value for name, value in values.items()}, step)
        return fit

    def _mine_constraints(
        self, tree: TreeModel, positives: Constraints, cached: Constraints
    ) -> tuple[Constraints, float]:
        """The most violated constraints, and the exact loss over all that exist."""
        rows, slacks = cached.compute_slacks(tree.weights.vector)
        files, roots = np.divmod(cached.groups[rows], _FIRST_NEGATIVE_GROUP)
        levels = [
            mining.NegativeLevel(path, roots[files == file], slacks[files == file])
            for file, path in enumerate(self.negative_files, 1)
        ]
        mine = partial(map_shards, self.pool, shard_size=_LEVELS_PER_SHARD)
        hard_negatives = mine(partial(mining.find_hard_negatives, tree), levels)
        groups = [
            file * _FIRST_NEGATIVE_GROUP + level.roots
            for file, level in enumerate(hard_negatives, 1)
        ]
        # The empty rows are for a fit that has no negatives.
        groups.append(positives.groups[:0])
        features = [*(-level.features for level in hard_negatives), positives.features[:0]]
        mined = self._create_constraints(
            features, -mining.NEGATIVE_MARGIN, np.concatenate(groups), self.config.c
        )
        loss = positives.compute_loss(tree.weights.vector)
        loss += self.config.c * sum(level.loss for level in hard_negatives)
        if self.config.objective == "hinge":
            return mined, loss

        violating_poses = mine(partial(mining.find_most_violating_poses, tree), self.positive_files)
        features, margins = map(list, zip(*violating_poses, strict=True))
        differences = positives.features - sparse.vstack(features)
        ranking = self._create_constraints(
            [differences], margins, len(positives) + positives.groups, self.config.ranking_c
        )
        loss += ranking.compute_loss(tree.weights.vector)
        return Constraints.concatenate([mined, ranking]), loss

    @staticmethod
    def _create_constraints(
        features: list[sparse.csr_array], margins: Any, groups: np.ndarray, cost: float
    ) -> Constraints:
        ones = np.ones(len(groups))
        return Constraints(
            sparse.vstack(features, format="csr"), ones * margins, groups, ones * cost
        )
