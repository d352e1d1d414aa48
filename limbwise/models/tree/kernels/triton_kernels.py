"""Messages and backtracking in Triton, for many levels of any sizes at once.

The levels are concatenated along one axis of cells, and `levels` has a row for each: its first
cell, height and width. A program works on `BLOCK` consecutive cells of one level, so no shape
wastes lanes, and `blocks` has a row for each program: its level and its first cell there.

Branches cost more than arithmetic on a GPU, so unlike `messages.py` this sweeps every pair of
types. Only displacements that cannot attain the maximum are pruned.
"""

import triton
import triton.language as tl


@triton.jit
def _load_level(levels: tl.tensor, index: tl.tensor) -> tuple:
    row = levels + 3 * index
    return tl.load(row), tl.load(row + 1), tl.load(row + 2)


@triton.jit
def _load_block(levels: tl.tensor, blocks: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    row = blocks + 2 * tl.program_id(0)
    start, height, width = _load_level(levels, tl.load(row))
    cells = tl.load(row + 1) + tl.arange(0, BLOCK)[None, :]
    inside = cells < height * width
    cells = tl.minimum(cells, height * width - 1)
    return start, height, width, cells // width, cells % width, inside


@triton.jit
def _sweep_line(
    line: tl.tensor,
    step: tl.tensor,
    position: tl.tensor,
    length: tl.tensor,
    parabolas: tl.tensor,
    span: tl.tensor,
    TYPE_LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """For each type and cell, the maximum over q of line[q * step] - parabola(q - position).

    A cell further than sqrt(span / curvature) from the centre scores below the nearest cell.
    """
    curvature = tl.load(parabolas)
    centre = tl.load(parabolas + 1)
    radius = tl.minimum(tl.sqrt(span / tl.min(curvature)) + 2, length).to(tl.int32)
    lowest = tl.floor(tl.min(centre))
    highest = tl.ceil(tl.max(centre))
    step_count = tl.minimum(highest - lowest + 2 * radius + 1, length).to(tl.int32)
    first = tl.minimum(tl.maximum(position + lowest - radius, 0), length - step_count).to(tl.int32)

    line += first * step
    displacement = (first - position).to(tl.float32)
    slope = 2 * curvature * centre
    best = tl.full((TYPE_LANES, BLOCK), float("-inf"), tl.float32)
    for _ in tl.range(step_count, loop_unroll_factor=4):
        best = tl.maximum(best, tl.load(line) + (slope - curvature * displacement) * displacement)
        line += step
        displacement += 1
    return best - curvature * centre * centre


@triton.jit(do_not_specialize=["cell_count", "source_type_count", "target_type_count"])
def sweep_columns(
    column_maxima: tl.tensor,
    sources: tl.tensor,
    parabolas: tl.tensor,
    span: tl.tensor,
    levels: tl.tensor,
    blocks: tl.tensor,
    cell_count: int,
    source_type_count: int,
    target_type_count: int,
    TYPE_LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sweep `sources` (source types, cells) along y, for each target type."""
    start, height, width, y, x, inside = _load_block(levels, blocks, BLOCK)
    source_type = tl.program_id(1).to(tl.int64)
    lanes = tl.arange(0, TYPE_LANES)[:, None]
    pair = source_type * target_type_count + tl.minimum(lanes, target_type_count - 1)
    column = sources + source_type * cell_count + start + x
    best = _sweep_line(
        column, width, y, height, parabolas + 4 * pair + 2, tl.load(span), TYPE_LANES, BLOCK
    )
    tl.store(
        column_maxima + pair * cell_count + start + y * width + x,
        best,
        inside & (lanes < target_type_count),
    )


@triton.jit(do_not_specialize=["cell_count", "source_type_count", "target_type_count"])
def sweep_rows(
    message: tl.tensor,
    column_maxima: tl.tensor,
    types: tl.tensor,
    type_weight: float,
    parabolas: tl.tensor,
    peaks: tl.tensor,
    span: tl.tensor,
    levels: tl.tensor,
    blocks: tl.tensor,
    cell_count: int,
    source_type_count: int,
    target_type_count: int,
    TYPE_LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sweep `column_maxima` along x, add the receiver's type term, and keep the best pair."""
    start, _, width, y, x, inside = _load_block(levels, blocks, BLOCK)
    target_type = tl.minimum(tl.arange(0, TYPE_LANES)[:, None], target_type_count - 1).to(tl.int64)
    best = tl.full((TYPE_LANES, BLOCK), float("-inf"), tl.float32)
    for source_type in range(source_type_count):
        pair = source_type * target_type_count + target_type
        row = column_maxima + pair * cell_count + start + y * width
        swept = _sweep_line(
            row, 1, x, width, parabolas + 4 * pair, tl.load(span), TYPE_LANES, BLOCK
        )
        best = tl.maximum(best, swept + tl.load(peaks + pair))
    cells = start + y * width + x
    best += type_weight * tl.load(types + target_type * cell_count + cells)
    tl.store(message + cells, tl.max(best, axis=0)[None, :], inside)


@triton.jit
def _compute_spring_cost(
    springs: tl.tensor, means: tl.tensor, slot: tl.tensor, x: tl.tensor, y: tl.tensor
) -> tl.tensor:
    """The cost of a neighbour at offset (x, y) under one type."""
    dx = x - tl.load(means + 2 * slot)
    dy = y - tl.load(means + 2 * slot + 1)
    weights = springs + 4 * slot
    along_x = (tl.load(weights) * dx + tl.load(weights + 1)) * dx
    return along_x + (tl.load(weights + 2) * dy + tl.load(weights + 3)) * dy


@triton.jit(do_not_specialize=["cell_count", "part_count", "max_types"])
def backtrack(
    pose_cells: tl.tensor,
    roots: tl.tensor,
    scores: tl.tensor,
    types: tl.tensor,
    parents: tl.tensor,
    counts: tl.tensor,
    type_weights: tl.tensor,
    springs: tl.tensor,
    means: tl.tensor,
    levels: tl.tensor,
    cell_count: tl.tensor,
    part_count: int,
    max_types: int,
    BLOCK: tl.constexpr,
) -> None:
    """One program per row of `roots`, a level and a cell. It fills that row of `pose_cells`."""
    pose = tl.program_id(0).to(tl.int64)
    start, height, width = _load_level(levels, tl.load(roots + 2 * pose))
    pose_cells += pose * part_count
    tl.store(pose_cells, tl.load(roots + 2 * pose + 1))
    for part in range(1, part_count):
        tl.debug_barrier()  # Every thread reads what one thread stored.
        parent_cell = tl.load(pose_cells + tl.load(parents + part))
        best = tl.full((BLOCK,), float("-inf"), tl.float32)
        best_cells = tl.zeros((BLOCK,), tl.int32)
        for first in range(0, height * width, BLOCK):
            cells = tl.minimum(first + tl.arange(0, BLOCK), height * width - 1)
            x = (cells % width - parent_cell % width).to(tl.float32)
            y = (cells // width - parent_cell // width).to(tl.float32)
            score = tl.load(scores + part * cell_count.to(tl.int64) + start + cells)
            for side in tl.static_range(2):
                edge = 2 * (part - 1) + side
                side_best = tl.full((BLOCK,), float("-inf"), tl.float32)
                for type_index in range(tl.load(counts + edge)):
                    slot = edge * max_types + type_index
                    evidence = types + slot * cell_count.to(tl.int64) + start
                    if side == 0:  # The child's edge, which points to the parent.
                        log_probability = tl.load(evidence + cells)
                        cost = _compute_spring_cost(springs, means, slot, -x, -y)
                    else:
                        log_probability = tl.load(evidence + parent_cell)
                        cost = _compute_spring_cost(springs, means, slot, x, y)
                    side_best = tl.maximum(
                        side_best, tl.load(type_weights + edge) * log_probability - cost
                    )
                score += side_best
            best_cells = tl.where(score > best, cells, best_cells)
            best = tl.maximum(best, score)
        tl.store(
            pose_cells + part,
            tl.min(tl.where(best == tl.max(best), best_cells, height * width - 1)),
        )
