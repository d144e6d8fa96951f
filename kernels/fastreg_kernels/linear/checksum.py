"""The checksum of some columns, without a tile that has room for them."""

from ..engine.layout import ROW_BLOCK, Layout, Tile
from ..engine.readers import READER, read_block
from ..jit import Floats, Ints, kernel


@kernel
def hash_block(layout: Layout, state: Floats, block: Ints, rows: int, work: Floats) -> int:
    """Return what a pass would add to its checksum for the block with this descriptor.

    The layout's `stride` must be 0, so that every column is read into the same `height` floats.
    """
    checksum = 0
    for row in range(0, rows, layout.height):
        filled = min(layout.height, rows - row)
        padded = (filled + ROW_BLOCK - 1) & -ROW_BLOCK
        tile = Tile(work, row, filled, padded, rows, work, block, block, -1)
        checksum += read_block(block[READER], layout, state, tile, block, row, 0)
    return checksum
