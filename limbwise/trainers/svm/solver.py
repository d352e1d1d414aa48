"""Dual coordinate descent for a structured SVM with one slack per group, and lower bounds.

    minimise    1/2 sum_j ((w_j - prior_j) / spread_j)^2  +  sum_g cost_g slack_g
    subject to  w . x_i >= margin_i - slack_g  for every constraint i of group g,
                slack_g >= 0,  w_j >= floor_j.

With one multiplier per constraint, w = max(floor, prior + spread^2 sum_i alpha_i x_i), and each
group's multipliers sum to at most its cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from limbwise.errors import LimbwiseError
from limbwise.runtime.simd import compile_kernel

_EPOCHS_PER_CHECK = 20
_MAX_EPOCHS = 20_000


class Regulariser(NamedTuple):
    prior: np.ndarray
    spread: np.ndarray
    floor: np.ndarray

    def compute_penalty(self, weights: np.ndarray) -> float:
        return 0.5 * float(np.square((weights - self.prior) / self.spread).sum())


@dataclass(frozen=True)
class Constraints:
    features: sparse.csr_array
    margins: np.ndarray
    groups: np.ndarray
    costs: np.ndarray
    """The same for all constraints of a group."""

    def __len__(self) -> int:
        return len(self.margins)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.features[rows], self.margins[rows], self.groups[rows], self.costs[rows]
        )

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        return cls(
            sparse.vstack([block.features for block in blocks], format="csr"),
            np.concatenate([block.margins for block in blocks]),
            np.concatenate([block.groups for block in blocks]),
            np.concatenate([block.costs for block in blocks]),
        )

    def compute_violations(self, weights: np.ndarray) -> np.ndarray:
        return self.margins - self.features @ weights

    def compute_slacks(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One row of each group, in the groups' order, and that group's slack."""
        _, rows, members = np.unique(self.groups, return_index=True, return_inverse=True)
        slacks = np.zeros(len(rows))
        np.maximum.at(slacks, members, self.compute_violations(weights))
        return rows, slacks

    def compute_loss(self, weights: np.ndarray) -> float:
        rows, slacks = self.compute_slacks(weights)
        return float(self.costs[rows] @ slacks)


class SvmSolver:
    """Holds at most `capacity` constraints. The `permanent` ones are never pruned."""

    def __init__(self, regulariser: Regulariser, permanent: Constraints, capacity: int) -> None:
        if capacity < 2 * len(permanent):
            raise LimbwiseError(
                f"svm.cache_size is {capacity}, but there are {len(permanent)} positives. "
                f"Raise it to at least {2 * len(permanent)}."
            )
        self.cache = permanent
        self._regulariser = regulariser
        self._capacity = capacity
        self._permanent_count = len(permanent)
        self._alphas = np.zeros(len(permanent))
        self._rng = np.random.default_rng(0)

    @property
    def weights(self) -> np.ndarray:
        return np.maximum(self._regulariser.floor, self._compute_unbounded_weights())

    def compute_dual(self) -> float:
        """A lower bound on the objective, whatever other constraints exist."""
        weights = self.weights
        return self._regulariser.compute_penalty(
            weights
        ) + self._alphas @ self.cache.compute_violations(weights)

    def compute_primal(self) -> float:
        """The objective over the cached constraints."""
        weights = self.weights
        return self._regulariser.compute_penalty(weights) + self.cache.compute_loss(weights)

    def add(self, constraints: Constraints) -> None:
        """When full, drop the constraints with multiplier 0 that are furthest from violation."""
        weights = self.weights
        self.cache = Constraints.concatenate([self.cache, constraints])
        self._alphas = np.concatenate([self._alphas, np.zeros(len(constraints))])
        if len(self.cache) > self._capacity:
            permanent = np.arange(len(self.cache)) < self._permanent_count
            order = np.lexsort((self.cache.compute_violations(weights), self._alphas, permanent))
            kept = np.sort(order[-self._capacity :])
            self.cache = self.cache[kept]
            self._alphas = self._alphas[kept]

    def solve(self, gap: float) -> None:
        """Ascend until the duality gap on the cache is at most this fraction of the primal."""
        cache = self.cache
        variance = self._regulariser.spread**2
        order = np.argsort(cache.groups, kind="stable")
        starts = np.append(np.unique(cache.groups[order], return_index=True)[1], len(order))
        rows = cache.features.indptr, cache.features.indices, cache.features.data
        for _ in range(_MAX_EPOCHS // _EPOCHS_PER_CHECK):
            state = self._compute_unbounded_weights(), self._regulariser.floor, variance
            for _ in range(_EPOCHS_PER_CHECK):
                group_order = self._rng.permutation(len(starts) - 1)
                _run_ascent_epoch(
                    group_order,
                    starts,
                    order,
                    rows,
                    cache.margins,
                    cache.costs,
                    self._alphas,
                    *state,
                )
            if self.compute_dual() >= (1 - gap) * self.compute_primal():
                return

    def _compute_unbounded_weights(self) -> np.ndarray:
        prior, spread, _ = self._regulariser
        return prior + spread**2 * (self.cache.features.T @ self._alphas)


@compile_kernel
def _run_ascent_epoch(
    group_order: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    margins: np.ndarray,
    costs: np.ndarray,
    alphas: np.ndarray,
    unbounded: np.ndarray,
    floor: np.ndarray,
    variance: np.ndarray,
) -> None:
    """In each group, move multiplier mass from its least to its most violated constraint.

    The group's unspent cost counts as one more constraint, -1, with no features and no margin.
    """
    pointers, columns, values = rows
    direction = np.zeros_like(unbounded)
    for group in group_order:
        members = order[starts[group] : starts[group + 1]]
        unspent = costs[members[0]]
        target = -1
        max_violation = 0.0
        source = -1
        min_violation = np.inf
        for row in members:
            violation = margins[row]
            for entry in range(pointers[row], pointers[row + 1]):
                column = columns[entry]
                violation -= values[entry] * max(unbounded[column], floor[column])
            unspent -= alphas[row]
            if violation > max_violation:
                target = row
                max_violation = violation
            if alphas[row] > 0 and violation < min_violation:
                source = row
                min_violation = violation
        if unspent > 1e-12 * costs[members[0]] and min_violation > 0:
            source = -1
            min_violation = 0.0
        if max_violation <= min_violation:
            continue

        curvature = 0.0
        for row, sign in ((target, 1.0), (source, -1.0)):
            for entry in range(pointers[row], pointers[row + 1] if row >= 0 else 0):
                column = columns[entry]
                change = sign * values[entry]
                curvature += variance[column] * change * (change + 2 * direction[column])
                direction[column] += change
        # The floors only flatten the dual, so this step never overshoots.
        step = min(
            (max_violation - min_violation) / max(curvature, 1e-30),
            alphas[source] if source >= 0 else unspent,
        )
        for row, sign in ((target, 1.0), (source, -1.0)):
            if row >= 0:
                alphas[row] += sign * step
                for column in columns[pointers[row] : pointers[row + 1]]:
                    unbounded[column] += step * variance[column] * direction[column]
                    direction[column] = 0
