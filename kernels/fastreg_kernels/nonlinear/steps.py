"""Row steps that run the tape. A tile is [Jacobian | y, x, captured arrays]; f goes in LOW."""

import math

from ..engine.householder import qr_update
from ..engine.layout import LOW, RESPONSE, ROOT, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, screen_columns
from ..engine.vectors import add_multiple, as_ints, copy
from ..irls import state as irls
from ..irls.rules import WHITE_SCORE, Row, Terms, make_rule, run_rule
from ..irls.steps import OUTPUT
from ..jit import Float, Floats, Int, kernel, routine, traced
from ..jit.simd import F64, I64, fma, lift, loop, splat, sqrt, total, when, where, zeros
from ..jit.target import WIDTH
from ..linear import rows as outputs
from . import state as s
from .interpreter import FIELDS, interpret


def _squares(row: Row) -> Terms:
    """Return the terms of least squares, for the passes that need a rule."""
    return Terms(row.value * row.value, row.value, splat(1.0), row.y)


squares_rule = make_rule("squares", _squares)


@traced
def _broadcast(to: Floats, x: Floats, count: int) -> None:
    """Copy each of some numbers to all the lanes of a vector."""
    for j in loop(0, count):
        to.store(j * WIDTH, splat(x[j]))


@kernel
def run_scalars(layout: Layout, state: Floats) -> None:
    """Do the tape's work that is the same for every row, at the point in `layout.coef`."""
    controls, constants = s.controls_of(layout, state), state + s.constants_at(layout)
    count, p = int(controls.n_constants), layout.p
    scalars = constants + count
    _broadcast(scalars, state + layout.coef, p)
    _broadcast(scalars + p * WIDTH, state + layout.scale, p)
    _broadcast(scalars + 2 * p * WIDTH, constants, count)
    program = as_ints(scalars + int(controls.n_scalars) * WIDTH)
    interpret(program, int(controls.scalar_steps), scalars, 0, WIDTH)


@routine
def run_tape(layout: Layout, state: Floats, tile: Tile, jacobian: bool) -> None:
    """Write the model's values to LOW and, if it is wanted, the Jacobian to the first columns."""
    controls = s.controls_of(layout, state)
    scalars = state + (s.constants_at(layout) + int(controls.n_constants))
    size, spare = int(controls.n_scalars) * WIDTH, int(controls.scalar_column) * layout.stride
    copy(size, tile.data + spare, scalars)
    first, count = int(controls.scalar_steps), int(controls.row_steps)
    if not jacobian:
        first, count = first + count, int(controls.value_steps)
    interpret(as_ints(scalars + size) + first * FIELDS, count, tile.data, spare, tile.rows)


@routine
def _prepare_for_rule(layout: Layout, state: Floats, tile: Tile) -> None:
    """Move y to RESPONSE, and put −f or y − f in its place."""
    y = column(layout, tile, layout.p)
    copy(tile.rows, extra(layout, tile, RESPONSE), y)
    if not irls.controls_of(layout, state).sees_residual:
        fill(y, tile, 0.0)
    add_multiple(tile.rows, y, -state[layout.scale + layout.p], extra(layout, tile, LOW))


@traced
def _inputs_end(layout: Layout, state: Floats) -> Int:
    """Return the column that follows y and the predictors."""
    return layout.p + 1 + s.controls_of(layout, state).n_predictors.cast("fptosi", I64)


@routine
@traced
def _faults(layout: Layout, tile: Tile, end: int) -> Float:
    """Return NaN if y, x or a weight is unusable, or else 0. For plain rows, the loss checks y."""
    sums = zeros(2)
    for j in loop(layout.p + layout.plain, end):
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
    """Multiply J by √w. Rows that are left out become 0, even outside the model's domain."""
    roots = extra(layout, tile, ROOT)
    for j in loop(0, layout.p):
        x = column(layout, tile, j)
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, where(roots.load(i) > 0.0, x.load(i) * roots.load(i), 0.0))


@routine
def _clear_padding(layout: Layout, tile: Tile) -> None:
    """Zero J and the model's values past the tile's last row."""
    for j in range(layout.p + 1):
        x = column(layout, tile, j) if j < layout.p else extra(layout, tile, LOW)
        for i in range(tile.filled, tile.rows):
            x[i] = 0.0


@traced
def _add_squares(layout: Layout, state: Floats, tile: Tile, weighted: bool, out: Floats) -> None:
    """Add what `squares_rule` would, but quickly. Without weights, the padding must be clear."""
    ys, fitted = column(layout, tile, layout.p), extra(layout, tile, LOW)
    scale, loss, size, used = -state[layout.scale + layout.p], zeros(2), zeros(2), zeros(1)
    for with_weights in (False, True):
        for top in loop(0, where(weighted if with_weights else ~weighted, tile.rows, 0), 2 * WIDTH):
            for a, i in enumerate((top, top + WIDTH)):
                y = ys.load(i)
                r = fma(fitted.load(i), scale, y)
                if with_weights:
                    root = sqrt(extra(layout, tile, WEIGHT).load(i))
                    extra(layout, tile, ROOT).store(i, root)
                    y, r = y * root, where(root > 0.0, r * root, 0.0)
                    used[0] += where(root > 0.0, 1.0, 0.0)
                ys.store(i, r)
                loss[a], size[a] = fma(r, r, loss[a]), fma(y, y, size[a])
    out[irls.LOSS] += total(loss[0] + loss[1])
    out[irls.SIZE] += total(size[0] + size[1])
    out[irls.USED] += where(weighted, total(used[0]), lift(tile.filled).cast("sitofp", F64))


@routine
def _clear_inputs(layout: Layout, tile: Tile, first: int, end: int) -> None:
    """Set a tile's columns from `first` to `end` to zero."""
    for j in range(first, end):
        fill(column(layout, tile, j), tile, 0.0)


@routine
def fit_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add to the sums and, if `job.option` is set, update R by [J, r]. No rule means squares."""
    end, with_jacobian = _inputs_end(layout, state), job.option != 0
    checked = (s.controls_of(layout, state).steps != 0) & (layout.drop == 0)
    faults = 0.0 if checked else _faults(layout, tile, end)
    screened = (job.rule != 0) | ((layout.drop != 0) & (faults != 0))
    if screened:
        total[irls.DROPPED] += screen_columns(layout, tile, layout.p, end)
        faults = _faults(layout, tile, end) if faults else 0.0
    total[irls.LOSS] += faults
    run_tape(layout, state, tile, with_jacobian)
    weighted = screened | (layout.weights != 0)
    if job.rule:
        _prepare_for_rule(layout, state, tile)
        run_rule(job.rule, layout, state, tile, total, WHITE_SCORE)
    else:
        if not weighted:
            _clear_padding(layout, tile)
        _add_squares(layout, state, tile, weighted, total)
    if with_jacobian & weighted:
        _weigh(layout, tile)
    if with_jacobian:
        _clear_inputs(layout, tile, layout.p + 1, min(layout.filled, (layout.p + 4) & -4))
        qr_update(layout, tile, total + irls.gradient_end(layout))


@traced
def _finish_values(layout: Layout, state: Floats, tile: Tile, wanted: int) -> None:
    """Leave the fitted values or the residuals in LOW, with NaN where a value is missing."""
    fitted, ys = extra(layout, tile, LOW), column(layout, tile, layout.p)
    end, unit = _inputs_end(layout, state), state[layout.scale + layout.p]
    dropping, weighted = layout.drop != 0, layout.weights != 0
    with_y = dropping & (s.controls_of(layout, state).new_rows == 0.0)
    for j in loop(layout.p + where(with_y, 0, 1), end + where(dropping & weighted, 1, 0)):
        x = column(layout, tile, where(j < end, j, layout.columns + WEIGHT))
        for i in loop(0, tile.filled, WIDTH):
            fitted.store(i, where(x.load(i) != x.load(i), math.nan, fitted.load(i)))
    with when(wanted == outputs.RESIDUALS):
        for i in loop(0, tile.filled, WIDTH):
            fitted.store(i, fma(fitted.load(i), -unit, ys.load(i)) * (1.0 / unit))


@routine
def value_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write FITTED or RESIDUALS alone, which need no Jacobian."""
    run_tape(layout, state, tile, False)
    _finish_values(layout, state, tile, job.option)
    copy(tile.filled, out + tile.first, extra(layout, tile, LOW))


@routine
def jacobian_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the model's values, and then each column of its scaled Jacobian."""
    run_tape(layout, state, tile, True)
    copy(tile.filled, out + tile.first, extra(layout, tile, LOW))
    for j in range(layout.p):
        copy(tile.filled, out + ((j + 1) * tile.extent + tile.first), column(layout, tile, j))


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the outputs of `irls.steps.row_step` with J for X, or FITTED or RESIDUALS."""
    wanted, values = job.option % OUTPUT, column(layout, tile, layout.p)
    if s.controls_of(layout, state).new_rows:
        fill(values, tile, 0.0)
    screen_columns(layout, tile, layout.p, _inputs_end(layout, state))
    run_tape(layout, state, tile, (wanted & outputs.NEED_DESIGN) != 0)
    _prepare_for_rule(layout, state, tile)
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
        if wanted & outputs.NEED_DESIGN:
            _weigh(layout, tile)
            _clear_inputs(layout, tile, layout.p, layout.pivots)
        out = out + (tile.extent if wanted & outputs.PER_RESPONSE else 0)
        outputs.write_geometry(layout, state, tile, out, wanted)
