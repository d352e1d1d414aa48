"""The message from a part to its parent: the hot path of inference and mining.

For every parent cell, a message is the maximum over child cells and both edges' types of

    child score + child's type term + two springs + parent's type term.

For one pair of types the springs add to one parabola per axis, so the maximum over cells is a
sweep along y and then one along x. Two bounds prune only candidates that cannot attain the
maximum, so the result is exact: `compute_search_radius` limits a sweep's displacements, and
`_can_improve` skips most pairs on most tiles.
"""

import math

import numpy as np

from limbwise.models.tree.kernels.distance_transform import (
    ROWS,
    compute_displacement_range,
    compute_search_radius,
    inline_kernel,
    measure_rises,
    sweep_tile,
)
from limbwise.runtime.simd import (
    LANES,
    allocate_aligned,
    compile_kernel,
    load,
    maximum,
    reduce_max,
    splat,
    store,
)

_X = 0
_Y = 1
_CURVATURE, _CENTRE, _BEFORE, _AFTER = range(4)
_MIN_BOUND = -1e30
_BOUND_COST = 2.5  # In pairs, per cell of an upper-bound map.


@compile_kernel
def add_message(
    parent: np.ndarray,
    child: np.ndarray,
    types: np.ndarray,
    type_weights: np.ndarray,
    allowed: np.ndarray,
    parabolas: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Add the message from `child` to `parent`, both (height, width) and finite.

    `types` (2, T, height, width), `type_weights` (2,) and `allowed` (2, T) describe the child's
    edge and then the parent's. For a pair of types, and d = child cell - parent cell, the springs
    are `peaks[pair]` minus curvature * (d - centre)^2 on each axis, with
    `parabolas[pair][axis] = curvature, centre`.
    """
    height, width = child.shape
    type_count = types.shape[1]
    pitch = _round_up(width, LANES) + LANES
    origin = ROWS * pitch + LANES
    size = origin + (height + 2 * ROWS) * pitch
    sources = allocate_aligned(type_count * size, -np.inf)
    bonuses = allocate_aligned(type_count * size, 0.0)
    message = allocate_aligned(size, np.inf)  # No score exceeds the margin's.
    strip = allocate_aligned(LANES + (ROWS + 1) * pitch, -np.inf)
    margin = allocate_aligned(pitch, np.inf)
    margin[:width] = -np.inf
    for y in range(height):
        message[origin + y * pitch :][:width] = -np.inf
        for type_index in range(type_count):
            offset = type_index * size + origin + y * pitch
            source = sources[offset:]
            bonus = bonuses[offset:]
            for x in range(width):
                source[x] = child[y, x] + type_weights[0] * types[0, type_index, y, x]
            for x in range(width):
                bonus[x] = type_weights[1] * types[1, type_index, y, x]

    # The last column holds each child type's lowest curvature, which bounds all its pairs.
    springs, extent = _compute_bounding_springs(parabolas, allowed)
    for type_index in range(type_count):
        if allowed[0, type_index]:
            rises = measure_rises(sources, margin, type_index * size + origin, pitch, height, width)
            _set_search_radii(springs[type_index], rises, height, width)
    bound_cells = (width + extent[_X]) * (height + extent[_Y])
    uses_bounds = bound_cells * _BOUND_COST < allowed[1].sum() * width * height
    rows, columns = (height + int(extent[_Y]), width + int(extent[_X])) if uses_bounds else (0, 0)
    bound_pitch = _round_up(columns, LANES) + LANES
    bound_size = (_round_up(rows, ROWS) + ROWS) * bound_pitch
    bounds = allocate_aligned(type_count * bound_size + LANES, 0.0)
    for type_index in range(type_count):
        for top in range(0, rows if allowed[0, type_index] else 0, ROWS):
            spring = springs[type_index, type_count]
            corner = type_index * size + origin + top * pitch
            displacements = _get_displacements(spring[_Y], top, min(top + ROWS, rows) - 1, height)
            _sweep_columns(sources, corner, pitch, displacements, spring[_Y], strip, 0, width)
            for x in range(0, columns, LANES):
                displacements = _get_displacements(
                    spring[_X], x, min(x + LANES, columns) - 1, width
                )
                tile = sweep_tile(
                    strip,
                    LANES + x,
                    pitch,
                    1,
                    displacements,
                    spring[_X, _CURVATURE],
                    spring[_X, _CENTRE],
                )
                for line in range(ROWS):
                    offset = type_index * bound_size + (top + line) * bound_pitch + x
                    store(bounds, offset, maximum(tile[line], splat(_MIN_BOUND)))

    pairs = np.argsort(-peaks.ravel())  # The highest peaks first, for early pruning.
    pairs = pairs[allowed[0][pairs // type_count] & allowed[1][pairs % type_count]]
    child_types = pairs // type_count
    parent_types = pairs % type_count
    shifts, blends = _locate_bounds(
        springs, peaks, child_types, parent_types, bound_pitch, uses_bounds
    )
    for top in range(0, height, ROWS):
        corner = origin + top * pitch
        for pair in range(len(pairs)):
            child_type = child_types[pair]
            parent_type = parent_types[pair]
            swept_columns = 0
            bound_offset = child_type * bound_size + top * bound_pitch + shifts[pair]
            blend = blends[pair, 0], blends[pair, 1], blends[pair, 2]
            for x in range(0, width, LANES):
                offset = corner + x
                bonus_offset = parent_type * size + corner + x
                if uses_bounds and not _can_improve(
                    bounds,
                    bound_offset + x,
                    bound_pitch,
                    blend,
                    bonuses,
                    bonus_offset,
                    message,
                    offset,
                    pitch,
                ):
                    continue
                spring = springs[child_type, parent_type]
                x_displacements = _get_displacements(
                    spring[_X], x, min(x + LANES, width) - 1, width
                )
                y_displacements = _get_displacements(
                    spring[_Y], top, min(top + ROWS, height) - 1, height
                )
                start = max(swept_columns, x + x_displacements[0])
                end = min(width, x + LANES + x_displacements[1])
                swept_columns = _sweep_columns(
                    sources,
                    child_type * size + corner,
                    pitch,
                    y_displacements,
                    spring[_Y],
                    strip,
                    start,
                    end,
                )
                tile = sweep_tile(
                    strip,
                    LANES + x,
                    pitch,
                    1,
                    x_displacements,
                    spring[_X, _CURVATURE],
                    spring[_X, _CENTRE],
                )
                peak = splat(peaks[child_type, parent_type])
                for line in range(ROWS):
                    score = tile[line] + peak + load(bonuses, bonus_offset + line * pitch)
                    store(
                        message,
                        offset + line * pitch,
                        maximum(load(message, offset + line * pitch), score),
                    )

    for y in range(height):
        row = message[origin + y * pitch :]
        for x in range(width):
            parent[y, x] += row[x]


@inline_kernel
def _can_improve(
    bounds: np.ndarray,
    bound_offset: int,
    bound_pitch: int,
    blend: tuple[float, float, float],
    bonuses: np.ndarray,
    bonus_offset: int,
    message: np.ndarray,
    offset: int,
    pitch: int,
) -> bool:
    """Whether a pair's upper bound exceeds the message so far anywhere on the tile."""
    right = splat(blend[0])
    below = splat(blend[1])
    excess = splat(-np.inf)
    left = splat(1) - right
    above = splat(1) - below
    upper = left * load(bounds, bound_offset) + right * load(bounds, bound_offset + 1)
    for line in range(ROWS):
        bound_offset += bound_pitch
        lower = left * load(bounds, bound_offset) + right * load(bounds, bound_offset + 1)
        difference = load(bonuses, bonus_offset + line * pitch) - load(
            message, offset + line * pitch
        )
        excess = maximum(excess, above * upper + (below * lower + difference))
        upper = lower
    return reduce_max(excess) + blend[2] > 0


@compile_kernel
def _locate_bounds(
    springs: np.ndarray,
    peaks: np.ndarray,
    child_types: np.ndarray,
    parent_types: np.ndarray,
    pitch: int,
    uses_bounds: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's offset into its child type's bound: whole cells, then fractions and a constant.

    A bound is the transform with the lowest curvature, so no pair's transform exceeds it. Plus its
    parabola it is convex, so between two cells it lies at most curvature * f * (1 - f) above the
    straight line.
    """
    shifts = np.zeros(len(child_types), np.int64)
    blends = np.zeros((len(child_types), 3), np.float32)
    for pair in range(len(child_types) if uses_bounds else 0):
        blends[pair, 2] = peaks[child_types[pair], parent_types[pair]]
        for axis in (_X, _Y):
            curvature = springs[child_types[pair], -1, axis, _CURVATURE]
            first = springs[child_types[pair], -1, axis, _CENTRE]
            offset = springs[child_types[pair], parent_types[pair], axis, _CENTRE] - first
            fraction = blends[pair, axis] = offset - math.floor(offset)
            shifts[pair] += math.floor(offset) * (pitch if axis == _Y else 1)
            blends[pair, 2] += curvature * fraction * (1 - fraction)
    return shifts, blends


@compile_kernel
def _compute_bounding_springs(
    parabolas: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The springs with a last, bounding column, and the cells by which a bound exceeds the map."""
    type_count = len(parabolas)
    springs = np.zeros((type_count, type_count + 1, 2, 4), np.float32)
    extent = np.zeros(2)
    for child_type in range(type_count):
        for axis in (_X, _Y):
            min_curvature = np.inf
            min_centre = np.inf
            max_centre = -np.inf
            for parent_type in range(type_count):
                curvature = parabolas[child_type, parent_type, axis, 0]
                centre = parabolas[child_type, parent_type, axis, 1]
                springs[child_type, parent_type, axis, _CURVATURE] = curvature
                springs[child_type, parent_type, axis, _CENTRE] = centre
                if allowed[1, parent_type]:
                    min_curvature = min(min_curvature, curvature)
                    min_centre = min(min_centre, centre)
                    max_centre = max(max_centre, centre)
            springs[child_type, type_count, axis, _CURVATURE] = min_curvature
            springs[child_type, type_count, axis, _CENTRE] = np.floor(min_centre)
            if allowed[0, child_type]:
                extent[axis] = max(
                    extent[axis], np.floor(max_centre - np.floor(min_centre) + 0.001) + 1
                )
    return springs, extent


@compile_kernel
def _set_search_radii(
    springs: np.ndarray, rises: tuple[float, ...], height: int, width: int
) -> None:
    left, right, up, down, span = rises
    for parent_type in range(len(springs)):
        x_curvature = springs[parent_type, _X, _CURVATURE]
        y_curvature = springs[parent_type, _Y, _CURVATURE]
        springs[parent_type, _X, _BEFORE] = compute_search_radius(left, span, x_curvature, width)
        springs[parent_type, _X, _AFTER] = compute_search_radius(right, span, x_curvature, width)
        springs[parent_type, _Y, _BEFORE] = compute_search_radius(up, span, y_curvature, height)
        springs[parent_type, _Y, _AFTER] = compute_search_radius(down, span, y_curvature, height)


@inline_kernel
def _sweep_columns(
    sources: np.ndarray,
    corner: int,
    pitch: int,
    displacements: tuple[int, int],
    spring: np.ndarray,
    strip: np.ndarray,
    start: int,
    end: int,
) -> int:
    """Sweep along y into `strip`, from column `start` to at least `end`. Returns where it ended."""
    while start < end:
        tile = sweep_tile(
            sources,
            corner + start,
            pitch,
            pitch,
            displacements,
            spring[_CURVATURE],
            spring[_CENTRE],
        )
        for line in range(ROWS):
            store(strip, LANES + line * pitch + start, tile[line])
        start += LANES
    return start


@inline_kernel
def _get_displacements(spring: np.ndarray, first: int, last: int, length: int) -> tuple[int, int]:
    return compute_displacement_range(
        first, last, length, spring[_CENTRE], spring[_BEFORE], spring[_AFTER]
    )


@inline_kernel
def _round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple
