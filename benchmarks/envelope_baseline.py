"""IDPR's dynamic programme as Chen and Yuille describe it, in scalar Numba.

Each edge takes T x T two-dimensional distance transforms, by the lower envelope of parabolas
(Felzenszwalb and Huttenlocher). It shares no arithmetic with the product, so it is also the tests'
oracle. It records no argmax maps, which only makes it faster.
"""

import numba
import numpy as np

from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.model import TreeModel


def compute_root_scores(model: TreeModel, maps: ScoreMaps) -> np.ndarray:
    weights = model.weights
    relations = model.relations
    scores = weights.parts[:, None, None] * maps.parts
    for child in range(len(scores) - 1, 0, -1):
        up = 2 * child - 2
        down = 2 * child - 1
        scores[relations.parents[child]] += _compute_message(
            scores[child] + weights.types[up] * maps.types[up, : relations.counts[up]],
            weights.types[down] * maps.types[down, : relations.counts[down]],
            weights.springs[up : down + 1],
            relations.means[up : down + 1],
        )
    return scores[0] + weights.bias


@numba.njit(cache=True, error_model="numpy")
def _compute_message(
    child: np.ndarray, parent: np.ndarray, springs: np.ndarray, means: np.ndarray
) -> np.ndarray:
    _, height, width = child.shape
    message = np.full((height, width), -np.inf)
    across = np.empty((width, height))
    down = np.empty((height, width))
    longest = max(height, width)
    vertices = np.empty(longest)
    levels = np.empty(longest)
    bounds = np.empty(longest + 1)
    a = np.empty(2)
    b = np.empty(2)
    for i in range(len(child)):
        for j in range(len(parent)):
            # The springs cost a d^2 + b d per axis plus a constant, where d = child - parent.
            constant = 0.0
            for axis in range(2):
                qi = springs[0, i, 2 * axis]
                li = springs[0, i, 2 * axis + 1]
                ri = means[0, i, axis]
                qj = springs[1, j, 2 * axis]
                lj = springs[1, j, 2 * axis + 1]
                rj = means[1, j, axis]
                a[axis] = qi + qj
                b[axis] = 2 * qi * ri - li - 2 * qj * rj + lj
                constant += (qi * ri - li) * ri + (qj * rj - lj) * rj
            _transform_rows(child[i], across, a[0], b[0], vertices, levels, bounds)
            _transform_rows(across, down, a[1], b[1], vertices, levels, bounds)
            for y in range(height):
                for x in range(width):
                    message[y, x] = max(message[y, x], down[y, x] - constant + parent[j, y, x])
    return message


@numba.njit(cache=True, error_model="numpy")
def _transform_rows(
    source: np.ndarray,
    target: np.ndarray,
    a: float,
    b: float,
    vertices: np.ndarray,
    levels: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """target[p, row] = max over q of source[row, q] - a (q - p)^2 - b (q - p)."""
    rows, length = source.shape
    for row in range(rows):
        # The parabola from q is levels + 2 a q p, less terms that do not depend on q.
        top = 0
        vertices[0] = 0
        levels[0] = source[row, 0]
        bounds[0] = -np.inf
        for q in range(1, length):
            level = source[row, q] - (a * q + b) * q
            crossing = (levels[top] - level) / (2 * a * (q - vertices[top]))
            while crossing <= bounds[top]:
                top -= 1
                crossing = (levels[top] - level) / (2 * a * (q - vertices[top]))
            top += 1
            vertices[top] = q
            levels[top] = level
            bounds[top] = crossing
        bounds[top + 1] = np.inf
        top = 0
        for p in range(length):
            while bounds[top + 1] < p:
                top += 1
            target[p, row] = levels[top] + (2 * a * vertices[top] - a * p + b) * p
