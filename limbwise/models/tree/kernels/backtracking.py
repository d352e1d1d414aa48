"""Recovering the pose behind a root score.

Once both cells of an edge are fixed its two types separate, so each child can be recovered from
its parent's cell in one pass, and messages need not store where their maxima came from.
"""

import numpy as np

from limbwise.runtime.simd import compile_kernel


@compile_kernel
def backtrack(
    root: int,
    scores: np.ndarray,
    types: np.ndarray,
    parents: np.ndarray,
    type_weights: np.ndarray,
    allowed: np.ndarray,
    springs: np.ndarray,
    means: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each part's (x, y) and each directed edge's type, from the root's flat cell index.

    `scores` (parts, height, width) holds each part's best score for its subtree.
    """
    part_count, height, width = scores.shape
    size = height * width
    maps = types.reshape(types.shape[0], types.shape[1], size)
    xs = (np.arange(size) % width).astype(np.float32)
    ys = (np.arange(size) // width).astype(np.float32)
    cells = np.full(part_count, root)
    chosen_types = np.zeros(len(types), np.int64)
    best = np.empty((2, size), np.float32)
    best_type = np.zeros((2, size), np.int32)

    for part in range(1, part_count):
        parent_cell = cells[parents[part]]
        best[:] = -np.inf
        for side in range(2):
            edge = 2 * (part - 1) + side
            side_best = best[side]
            side_best_type = best_type[side]
            # The child's edge points to `parent_cell` and reads its type at each cell; the
            # parent's edge points to each cell and reads its type at `parent_cell`.
            sign = np.float32(1 if side else -1)
            cell_weight = np.float32(0 if side else type_weights[edge])
            for type_index in np.flatnonzero(allowed[edge]):
                evidence = maps[edge, type_index]
                parent_score = (type_weights[edge] - cell_weight) * evidence[parent_cell]
                xx, x1, yy, y1 = springs[edge, type_index]
                rest_x = sign * xs[parent_cell] + means[edge, type_index, 0]
                rest_y = sign * ys[parent_cell] + means[edge, type_index, 1]
                for cell in range(size):
                    dx = sign * xs[cell] - rest_x
                    dy = sign * ys[cell] - rest_y
                    cost = (xx * dx + x1) * dx + (yy * dy + y1) * dy
                    score = parent_score + cell_weight * evidence[cell] - cost
                    is_better = score > side_best[cell]
                    side_best[cell] = score if is_better else side_best[cell]
                    side_best_type[cell] = (
                        np.int32(type_index) if is_better else side_best_type[cell]
                    )
        cells[part] = (scores[part].ravel() + best[0] + best[1]).argmax()
        for side in range(2):
            chosen_types[2 * (part - 1) + side] = best_type[side, cells[part]]
    return np.column_stack((cells % width, cells // width)), chosen_types
