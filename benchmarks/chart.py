"""Time the headline workloads beside their fastest peers, and draw the README's chart."""

import math
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

import fastreg as fr

from .catalogue import WORKLOADS
from .timing import agree, best_times

CHART = Path(__file__).parents[1] / "docs" / "speed.svg"
#: A label, the workload, and the peers to draw. None draws the fastest that the workload has.
HEADLINES = [
    ("Least squares, 2M × 20", "linear: solve 1999993x20 C", ["lstsq", "normal equations"]),
    ("Least squares, 15,000 × 1,000", "linear: solve 15013x1000 C", ["lstsq", "normal equations"]),
    ("Cook's distances, 1M × 20", "linear: cooks 1000003x20", None),
    ("Logistic, 1M × 20", "glm: logistic 1000003x20", None),
    ("Poisson, 1M rows, 400 levels", "formula: factors 1000003x394", None),
    ("Median regression, 150,000 × 15", "robust: lad 150001x15", None),
    ("Exponential curve, 1M points", "curves: decay 1000003", None),
    ("100,000 fits of 60 × 5", "batch: 100000 of 60x5", None),
    ("Rolling fits, 2M × 4", "rolling: 2000000x4, window 250", None),
]
_FULL_NAMES = {"lstsq": "numpy.linalg.lstsq", "curve_fit": "SciPy curve_fit"}

# The page may be light or dark, so there is no background and every colour is a middle tone.
_TEXT, _FASTER, _SLOWER = "#747d87", "#2f81d6", "#d9772b"
_WIDTH, _TIMES, _ORIGIN, _DECADE, _TOP, _PITCH, _GAP = 760, 275, 335, 140, 52, 18, 7


class Row(NamedTuple):
    label: str
    seconds: float
    ratios: dict[str, float]


def measure(label, name, shown):
    """Time one workload, and return its row of the chart."""
    work = WORKLOADS[name]
    ours = next(iter(work.ours))
    calls = {call: work.calls[call] for call in [ours, *(shown or work.peers)]}
    answers, best = best_times(calls, work.make(), rounds=4, patience=0.5)
    if missing := calls.keys() - answers.keys():
        sys.exit(f"{name}: {', '.join(sorted(missing))} must be installed")
    if not all(agree(answers[ours], answer, work.tolerance) for answer in answers.values()):
        sys.exit(f"{name}: the answers differ")
    peers = shown or [min(work.peers, key=best.get)]
    row = Row(label, best[ours], {_FULL_NAMES.get(p, p): best[p] / best[ours] for p in peers})
    print(row, flush=True)
    return row


def _text(x, y, content, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{content}</text>'


def _bar(y, peer, ratio):
    length = _DECADE * math.log10(ratio)
    figure = f'<tspan font-weight="700">{ratio:.{int(ratio < 9.95)}f}×</tspan> {escape(peer)}'
    yield (
        f'<rect x="{_ORIGIN + min(length, 0):.1f}" y="{y - 11}" width="{abs(length):.1f}" '
        f'height="13" fill="{_FASTER if ratio >= 1 else _SLOWER}"/>'
    )
    yield _text(_ORIGIN + max(length, 0) + 6, y, figure)


def draw(rows, caption):
    """Return the chart as the text of an SVG file."""
    parts, y = [], _TOP
    for row in rows:
        parts.append(_text(0, y, escape(row.label)))
        parts.append(_text(_TIMES, y, f"{row.seconds * 1e3:.0f} ms", "end"))
        for peer, ratio in row.ratios.items():
            parts.extend(_bar(y, peer, ratio))
            y += _PITCH
        y += _GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 14}" '
            f'viewBox="0 0 {_WIDTH} {y + 14}" role="img" fill="{_TEXT}" font-size="13" '
            'font-family="Helvetica, Arial, sans-serif">',
            "<title>How many times as fast fastreg is as each peer</title>",
            '<g font-weight="700">',
            _text(0, 22, "Workload"),
            _text(_TIMES, 22, "fastreg", "end"),
            _text(_ORIGIN, 22, "Times as fast as each peer (log scale)"),
            "</g>",
            f'<path d="M0 31.5H{_WIDTH}M{_ORIGIN} 32V{y - _PITCH}" stroke="{_TEXT}" fill="none"/>',
            *parts,
            f'<text y="{y + 4}" font-size="11">{escape(caption)}</text>',
            "</svg>\n",
        ]
    )


def main():
    runtime = fr.precompile()
    rows = [measure(*headline) for headline in HEADLINES]
    caption = (
        f"CPU: {runtime.cpu}, {runtime.vector_bits}-bit vectors. Threads: {runtime.threads}. "
        "Best of several calls, with answers checked to agree."
    )
    CHART.write_text(draw(rows, caption), "utf-8")


if __name__ == "__main__":
    main()
