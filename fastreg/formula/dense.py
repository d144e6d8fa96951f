"""A design as the dense columns that the engine reads."""

import numpy as np

from ..data.columns import Array
from ..data.design import Coded, Design, Numeric
from .limits import check_size


def expand(design: Design) -> tuple[tuple[Array, int], ...]:
    """Blocks for `Columns`. Numeric columns stay where they are, and an indicator takes a byte."""
    coded = [part for part in design.parts if isinstance(part, Coded)]
    if coded:
        sizes = [part.width * (1 if part.multiplier is None else 8) for part in coded]
        count = sum(len(part.names) for part in design.parts)
        check_size(coded[sizes.index(max(sizes))].term, count, design.rows * sum(sizes) / count)
    blocks: list[tuple[Array, int]] = []
    for part in design.parts:
        if isinstance(part, Numeric):
            blocks += [(column, 1) for column in part.columns]
            continue
        rows, plain = np.flatnonzero(part.codes >= 0), part.multiplier is None
        block = np.zeros((design.rows, part.width), bool if plain else np.float64, order="F")
        block[rows, part.codes[rows]] = True if part.multiplier is None else part.multiplier[rows]
        if design.missing is not None and part is coded[0]:  # One column shows the missing rows.
            blocks.append((np.where(design.missing, np.nan, block[:, 0]), 1))
            block = block[:, 1:]
        if block.shape[1]:
            blocks.append((block, block.shape[1]))
    return tuple(blocks)
