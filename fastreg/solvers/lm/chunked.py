"""What a curve needs when its rows come in chunks, so that its model cannot be called on them all.

The model is traced once, on the head. Its tape then runs on each chunk, so it must read only x.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ...data.columns import Array
from ...data.lazy import NeedsMemoryError
from ...tape.model import Predictors, pack_one
from ...tape.symbols import Untraceable
from .curve import NUDGE, Curve, is_faithful
from .driver import Marquardt
from .tape_rows import find_totals


def untraceable(reason: str) -> NeedsMemoryError:
    """Return the error for a model that would have to be called in Python."""
    return NeedsMemoryError.of(f"a model that cannot be traced (it {reason})")


def as_model_takes(curve: Curve) -> Predictors:
    """Return x, with a table of one column as a vector if the model computes with it whole."""
    if len(curve.x.columns) == 1 and curve.x.pack not in (pack_one, tuple):
        for x in curve.x, Predictors(curve.x.columns, pack_one):
            with suppress(Untraceable):
                if curve.model.trace(x, curve.rows.head.x.rows).reads_only_x:
                    return x
    return curve.x


def prepare(curve: Curve, start: Sequence[float]) -> Curve:
    """Refuse a tape that needs other rows, and then make the first pass, which draws the sample."""
    from ...intake.curves.other_rows import is_by_row  # It needs pandas.

    assert curve.trace
    if curve.trace.captured:
        raise untraceable(
            "uses x as a whole, and so depends on other rows, or uses an array of its own"
        )
    point, rows = np.where(np.equal(start, 0), NUDGE, start), curve.rows  # A zero may hide a term.
    if not (curve.trace.general or is_by_row(curve.model, curve.x.real(), rows.head.x.rows, point)):
        raise NeedsMemoryError.of(
            "a model that depends on other rows, as through x.min() or len(x),"
        )
    rows.draw_sample()
    return curve._replace(totals=find_totals(rows))


def check_tape(curve: Curve, fit: Marquardt, is_sample_enough: bool) -> None:
    """Raise unless the tape agrees with real calls at the fit's point, on a sample or all rows."""
    assert curve.trace
    check = curve.by_chunk(partial(_is_faithful_at, fit.point.copy(), fit.all_scales.copy()))
    if curve.trace.general and is_sample_enough:
        faithful = curve.rows.on_sample(check)
    else:
        faithful = curve.rows.map_reduce(check, operator.and_)
    if not faithful:
        other = "" if curve.trace.general else ", or depends on other rows"
        raise untraceable(f"gives other values when it is traced{other}")


def _is_faithful_at(point: Array, scales: Array, curve: Curve) -> bool:
    fit = curve.new_fit()
    fit.point[:], fit.all_scales[:] = point, scales
    return not fit.factorise() or is_faithful(curve, fit)
