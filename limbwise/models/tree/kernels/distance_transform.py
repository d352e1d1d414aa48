"""One axis of a distance transform, by brute force on a tile that stays in registers.

A tile is `ROWS` rows of one SIMD vector each. Planes are flat, with a margin of -inf on all sides
that is as wide as a tile, so a sweep needs no edge cases.
"""

import math

import numba
import numpy as np

from limbwise.runtime.simd import LANES, load, maximum, reduce_max, splat

ROWS = 8

inline_kernel = numba.njit(inline="always", error_model="numpy")


@inline_kernel
def sweep_tile(
    plane: np.ndarray,
    corner: int,
    pitch: int,
    step: int,
    displacements: tuple[int, int],
    curvature: float,
    centre: float,
) -> tuple:
    """A tile's maximum over `displacements` d of plane[cell + d * step] - parabola."""
    r0 = r1 = r2 = r3 = r4 = r5 = r6 = r7 = splat(-np.inf)
    distance = splat(displacements[0] - centre)
    negative_curvature = splat(-curvature)
    for displacement in range(displacements[0], displacements[1] + 1):
        penalty = negative_curvature * distance * distance
        distance += splat(1)
        offset = corner + displacement * step
        r0 = maximum(r0, load(plane, offset) + penalty)
        r1 = maximum(r1, load(plane, offset + pitch) + penalty)
        r2 = maximum(r2, load(plane, offset + 2 * pitch) + penalty)
        r3 = maximum(r3, load(plane, offset + 3 * pitch) + penalty)
        r4 = maximum(r4, load(plane, offset + 4 * pitch) + penalty)
        r5 = maximum(r5, load(plane, offset + 5 * pitch) + penalty)
        r6 = maximum(r6, load(plane, offset + 6 * pitch) + penalty)
        r7 = maximum(r7, load(plane, offset + 7 * pitch) + penalty)
    return r0, r1, r2, r3, r4, r5, r6, r7


@inline_kernel
def compute_search_radius(slope: float, span: float, curvature: float, length: int) -> float:
    """How far from the parabola's centre the best cell can lie, in one direction.

    The best cell outscores its neighbour towards the centre, though the map rises by at most
    `slope` between them. It also outscores the cell nearest the centre, though the map rises by at
    most `span` anywhere. A sweep along one axis increases neither bound for the other axis.
    """
    limit = 0.501 + min(slope / (2 * curvature), math.sqrt(span / curvature))
    return limit if limit < length else length


@inline_kernel
def compute_displacement_range(
    first: int, last: int, length: int, centre: float, before: float, after: float
) -> tuple[int, int]:
    """The displacements that can attain the maximum for any of the cells from `first` to `last`."""
    end = length - 1
    lowest = math.ceil(min(max(last + centre, 0), end) - before)
    highest = math.floor(min(max(first + centre, 0), end) + after)
    return max(lowest, 0) - last, min(highest, end) - first


@inline_kernel
def measure_rises(
    plane: np.ndarray, margin: np.ndarray, origin: int, pitch: int, height: int, width: int
) -> tuple[float, float, float, float, float]:
    """The map's largest increase in one step left, right, up and down, and its range."""
    left = right = up = down = splat(0)
    high = negated_low = splat(-np.inf)
    for y in range(height):
        for x in range(0, width, LANES):
            offset = origin + y * pitch + x
            values = load(plane, offset)
            # In the margin this is +inf, so that no step from there counts as a rise.
            start = maximum(values, load(margin, x))
            left = maximum(left, load(plane, offset - 1) - start)
            right = maximum(right, load(plane, offset + 1) - start)
            up = maximum(up, load(plane, offset - pitch) - start)
            down = maximum(down, load(plane, offset + pitch) - start)
            high = maximum(high, values)
            negated_low = maximum(negated_low, splat(0) - start)
    return (
        reduce_max(left),
        reduce_max(right),
        reduce_max(up),
        reduce_max(down),
        reduce_max(high) + reduce_max(negated_low),
    )
