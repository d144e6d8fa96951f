"""Row steps that run the tape. A tile is [Jacobian | y, x, captured arrays]; f goes in LOW."""

import math

from ..engine.householder import fold
from ..engine.layout import LOW, RESPONSE, ROOT, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, screen_columns
from ..engine.vectors import add_multiple, copy, inner
from ..irls import state as irls
from ..irls.rules import WHITE_SCORE, Row, Terms, make_rule, run_rule
from ..irls.steps import OUTPUT
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import loop, splat, total, where, zeros
from ..jit.target import WIDTH
from ..linear import rows as outputs
from . import state as s
from .interpreter import FIELDS, interpret


def _squares(row: Row) -> Terms:
    return Terms(row.value * row.value, row.value, splat(1.0), row.y)


squares_rule = make_rule("squares", _squares)


@traced
def _as_program(x: Floats) -> Ints:
    return x.as_ints()


@traced
def _spread(to: Floats, x: Floats, count: int) -> None:
    for j in loop(0, count):
        to.store(j * WIDTH, splat(x[j]))


@kernel
def run_scalars(layout: Layout, state: Floats) -> None:
    """Do the tape's work that is the same for every row, at the point in `layout.coef`."""
    controls, constants = state + s.controls_at(layout), state + s.constants_at(layout)
    count, p = int(controls[s.CONSTANTS]), layout.p
    scalars = constants + count
    _spread(scalars, state + layout.coef, p)
    _spread(scalars + p * WIDTH, state + layout.scale, p)
    _spread(scalars + 2 * p * WIDTH, constants, count)
    program = _as_program(scalars + int(controls[s.SCALARS]) * WIDTH)
    interpret(program, int(controls[s.SCALAR_STEPS]), scalars, 0, WIDTH)


@routine
def _evaluate(layout: Layout, state: Floats, tile: Tile) -> None:
    """Fill the Jacobian and LOW, and put −f or y − f in the response's column."""
    controls, y = state + s.controls_at(layout), column(layout, tile, layout.p)
    scalars = state + (s.constants_at(layout) + int(controls[s.CONSTANTS]))
    size, spare = int(controls[s.SCALARS]) * WIDTH, int(controls[s.SPARE]) * layout.stride
    copy(size, tile.data + spare, scalars)
    program = _as_program(scalars + size) + int(controls[s.SCALAR_STEPS]) * FIELDS
    interpret(program, int(controls[s.ROW_STEPS]), tile.data, spare, tile.rows)
    copy(tile.rows, extra(layout, tile, RESPONSE), y)
    if not state[layout.state_size + irls.KEEP_RESPONSE]:
        fill(y, tile, 0.0)
    add_multiple(tile.rows, y, -state[layout.scale + layout.p], extra(layout, tile, LOW))


@traced
def _faults(layout: Layout, tile: Tile, end: int) -> Float:
    """NaN if y, x or a weight is unusable, and else 0."""
    sums = zeros(2)
    for j in loop(layout.p, end):
        x = column(layout, tile, j)
        for i in loop(0, tile.rows, 2 * WIDTH):
            for a in range(2):
                sums[a] += x.load(i + a * WIDTH) * 0.0
    for i in loop(0, where(layout.weights != 0, tile.rows, 0), WIDTH):
        weight = extra(layout, tile, WEIGHT).load(i)
        sums[0] += where(weight < 0.0, math.nan, weight * 0.0)
    return total(sums[0] + sums[1])


@routine
@traced
def _weigh(layout: Layout, tile: Tile) -> None:
    """A row that is left out may be anywhere, even outside the model's domain."""
    roots = extra(layout, tile, ROOT)
    for j in loop(0, layout.p):
        x = column(layout, tile, j)
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, where(roots.load(i) > 0.0, x.load(i) * roots.load(i), 0.0))


@routine
def _clear_padding(layout: Layout, tile: Tile) -> None:
    for j in range(layout.p + 1):
        x = column(layout, tile, j)
        for i in range(tile.filled, tile.rows):
            x[i] = 0.0


@routine
def _clear_inputs(layout: Layout, tile: Tile, first: int, end: int) -> None:
    for j in range(first, end):
        fill(column(layout, tile, j), tile, 0.0)


@routine
def fit_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add to the sums and, if `job.option` is set, fold [J, r]. With no rule, rows are plain."""
    end = layout.p + 1 + int(state[s.controls_at(layout) + s.PREDICTORS])
    if job.rule:
        total[irls.DROPPED] += screen_columns(layout, tile, layout.p, end)
    total[irls.LOSS] += _faults(layout, tile, end)
    _evaluate(layout, state, tile)
    if job.rule:
        run_rule(job.rule, layout, state, tile, total, WHITE_SCORE)
        _weigh(layout, tile)
    else:
        _clear_padding(layout, tile)
        r, y = column(layout, tile, layout.p), extra(layout, tile, RESPONSE)
        total[irls.LOSS] += inner(tile.rows, r, r)
        total[irls.SIZE] += inner(tile.rows, y, y)
        total[irls.USED] += tile.filled
    if job.option:
        _clear_inputs(layout, tile, layout.p + 1, min(layout.filled, (layout.p + 4) & -4))
        fold(layout, tile, total + irls.gradient_end(layout))


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """As `irls.steps.row_step` with the Jacobian for X, and with FITTED and RESIDUALS too."""
    wanted, values = job.option % OUTPUT, column(layout, tile, layout.p)
    screen_columns(
        layout, tile, layout.p, layout.p + 1 + int(state[s.controls_at(layout) + s.PREDICTORS])
    )
    _evaluate(layout, state, tile)
    unit, fitted = state[layout.scale + layout.p], extra(layout, tile, LOW)
    if wanted & outputs.FITTED:
        outputs.write_plane(layout, tile, fitted, 1.0, 0, out)
    elif wanted & outputs.RESIDUALS:
        copy(tile.rows, values, extra(layout, tile, RESPONSE))
        add_multiple(tile.rows, values, -unit, fitted)
        outputs.write_plane(layout, tile, values, 1 / unit, 0, out)
    if wanted & ~(outputs.FITTED | outputs.RESIDUALS):
        run_rule(job.rule, layout, state, tile, tile.notes, job.option // OUTPUT)
        if wanted & outputs.WEIGHTED_RESIDUALS:
            outputs.write_plane(layout, tile, values, 1.0, 0, out)
        _weigh(layout, tile)
        _clear_inputs(layout, tile, layout.p, layout.pivots)
        out = out + (tile.extent if wanted & outputs.PER_RESPONSE else 0)
        outputs.write_geometry(layout, state, tile, out, wanted)
