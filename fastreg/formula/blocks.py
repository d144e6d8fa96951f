"""A design as the blocks that the engine reads."""

import numpy as np

from fastreg_kernels.sparse.entries import MISSING

from ..data.columns import Block
from ..data.design import Design, Numeric
from ..data.sparse import Sparse


def to_blocks(design: Design) -> tuple[tuple[Block, int], ...]:
    """Numeric columns stay where they are, and factors stay as codes."""
    blocks: list[tuple[Block, int]] = []
    missing = design.missing
    for part in design.parts:
        if isinstance(part, Numeric):
            blocks += [(column, 1) for column in part.columns]
        elif part.width:
            codes = (
                part.codes if missing is None else np.where(missing, np.int32(MISSING), part.codes)
            )
            blocks.append((Sparse(part.width, codes, part.multiplier), part.width))
            missing = None  # One block is enough to show those rows.
    return tuple(blocks)
