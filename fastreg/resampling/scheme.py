"""What a resample is made of: rows, whole clusters, or blocks of consecutive rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastreg_kernels.resampling.draws import draw_counts

from ..data.columns import Array
from ..reports.summary import count


class Way(NamedTuple):
    """One set of units, such as rows or clusters, that are drawn with replacement."""

    units: int
    codes: Array | None  # the unit of each row in the fit, unless that is the row itself
    key: int


class Scheme:
    """The random draws behind each resample.

    Blocks wrap around the end (Politis and Romano, 1992). With several ways of clustering, each is
    drawn by itself and the counts multiply (Owen, 2007).
    """

    def __init__(
        self,
        used: Array,
        clusters: Sequence[Array],
        block: int,
        seed: int,
        copies: Array | None = None,
    ) -> None:
        """Take a mask of the rows in the fit, and a code for every row in each of `clusters`.

        With both clusters and a `block`, runs of clusters are drawn, in the order of their codes.
        If the rows in the fit have `copies`, those are drawn, and a count is a share of them.
        """
        self.used, self.rows, self.block = used, int(used.sum()), block
        self.copies = None if clusters else copies
        if self.copies is not None and block > 1:
            raise ValueError("block must be 1 for a fit with frequencies, as copies have no order")
        state = np.random.SeedSequence(seed).generate_state(len(clusters) or 1, np.uint64)
        keys = state.view(np.int64).tolist()
        self.ways = [] if clusters else [Way(self.rows, None, keys[0])]
        for codes, key in zip(clusters, keys, strict=False):
            if (unlabelled := used & (codes < 0)).any():
                raise ValueError(f"clusters has a missing value at row {unlabelled.argmax()}")
            labels, codes = np.unique(codes[used], return_inverse=True)
            if len(labels) < 2:
                raise ValueError("clusters must have at least two labels among the rows in the fit")
            self.ways.append(Way(len(labels), codes, key))
        if block > 1 and block >= (units := self.ways[0].units):
            noun = "times" if clusters else "rows"
            raise ValueError(f"block must be less than the {units} {noun} in the fit, not {block}")

    def __str__(self) -> str:
        if self.copies is not None:
            return count(int(self.copies.sum()), "row")
        unit = "row" if self.ways[0].codes is None else "time" if self.block > 1 else "cluster"
        units = " by ".join(count(way.units, unit) for way in self.ways)
        return f"{units} in blocks of {self.block:,}" if self.block > 1 else units

    def draw(self, first: int, out: Array) -> Array:
        """Fill each row of `out` with a resample's counts for the rows in the fit."""
        if (copies := self.copies) is not None:
            total = copies.sum()
            for stream, own in enumerate(out, first):
                generator = np.random.default_rng([self.ways[0].key % 2**64, stream])
                own[:] = generator.multinomial(int(total), copies / total) / copies
            return out
        for i, (units, codes, key) in enumerate(self.ways):
            counts = out if codes is None else np.empty((len(out), units))
            draw_counts(key, first, len(out), units, self.block, counts)
            if i:
                out *= counts[:, codes]
            elif codes is not None:
                counts.take(codes, axis=1, out=out, mode="clip")
        return out

    def counts(self, resample: int) -> Array:
        """Return one resample's count for every row of the data."""
        drawn = self.draw(resample, np.empty((1, self.rows)))[0]
        if self.rows == len(self.used):
            return drawn
        counts = np.zeros(len(self.used))
        counts[self.used] = drawn
        return counts
