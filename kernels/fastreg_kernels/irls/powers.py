"""The sums over residuals that give an ℓp fit's objective and its variance.

Residuals are taken as shares u of the largest, so that no power overflows. Then ψ = u^(p − 1).
"""

from ..jit import Float, Floats, kernel, traced
from ..jit.simd import (
    Variables,
    at_least,
    fma,
    largest,
    loop,
    splat,
    total,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..maths.elementary import power

#: The places in `power_sums`' output of γ and of the sum of the squared leverages.
_MULTIPLIER, _LEVERAGES = 2, 3


@traced
def _count_under(count: int, sizes: Floats, limit: float) -> Float:
    """Return how many of the absolute residuals are under the limit."""
    found = zeros(1)
    for i in loop(0, count, WIDTH):
        real = vector(range(WIDTH)) < count - i
        found[0] += where(real & (sizes.load(i, count=count - i) < limit), 1.0, 0.0)
    return total(found[0])


@traced
def _write_slopes(
    count: int,
    sizes: Floats,
    weights: Floats,
    n_weights: int,
    p: float,
    unit: float,
    width: float,
    near_slope: float,
    slopes: Floats,
    out: Floats,
) -> None:
    """Write each row's w ψ′, with `near_slope` as ψ′ for u under `width`.

    `out` gets its first two sums, and then the sum and the largest of those slopes.
    """
    sums = zeros(4)
    for i in loop(0, count, WIDTH):
        w = Variables([where(vector(range(WIDTH)) < count - i, splat(1.0), 0.0)])
        with when(n_weights > 0):
            w[0] = weights.load(i, count=count - i)
        u = sizes.load(i, count=count - i) / unit
        factor = power(at_least(u, 1e-150), p - 2.0)
        score, slope = w[0] * (factor * u), w[0] * where(u < width, near_slope, factor * (p - 1.0))
        slopes.store(i, slope, count - i)
        sums[0], sums[1] = fma(score, u, sums[0]), fma(score, score, sums[1])
        sums[2], sums[3] = sums[2] + slope, at_least(sums[3], slope)
    out[0], out[1], out[2], out[3] = (
        total(sums[0]),
        total(sums[1]),
        total(sums[2]),
        largest(sums[3]),
    )


@traced
def _sum_leverages(count: int, slopes: Floats, least: float, inverse: float, out: Floats) -> Float:
    """Return the sum of the leverages ψ′ / (ψ′ + `inverse`), and put their squares' in `out`."""
    sums = zeros(2)
    for i in loop(0, count, WIDTH):
        slope = at_least(slopes.load(i, count=count - i), least)
        leverage = where(vector(range(WIDTH)) < count - i, slope / (slope + inverse), 0.0)
        sums[0], sums[1] = sums[0] + leverage, fma(leverage, leverage, sums[1])
    out[_LEVERAGES] = total(sums[1])
    return total(sums[0])


@kernel
def power_sums(
    count: int,
    sizes: Floats,
    weights: Floats,
    n_weights: int,
    p: float,
    unit: float,
    width: float,
    rank: int,
    work: Floats,
    out: Floats,
) -> None:
    """Fill `out` with Σ w u^p, Σ (w ψ)², γ and the sum of the squared leverages.

    `sizes` are the absolute residuals, `unit` is the largest, and `n_weights` is `count` or 0.
    γ is such that the leverages γψ′ / (1 + γψ′) sum to the rank (Bellec and Shen, 2022). It is not
    sought if `rank` is 0. Under p = 2, ψ′ is unbounded at 0, so it is averaged over u < `width`.
    `work` has room for `count` floats.
    """
    near_slope = 0.0
    if width > 0:  # The fit puts up to `rank` residuals of its own near 0.
        own = (2 - p) * rank / max(_count_under(count, sizes, width * unit), 2.0 * rank, 1.0)
        near_slope = width ** (p - 2) * (1 - own)
    _write_slopes(count, sizes, weights, n_weights, p, unit, width, near_slope, work, out)
    multiplier, least, step = rank / out[2], 1e-12 * out[3], 1.0 if rank else 0.0
    # Newton's method rises to the root, as the sum is concave in γ.
    while step > 0.02:
        found = _sum_leverages(count, work, least, 1 / multiplier, out)
        step = (rank - found) / (found - out[_LEVERAGES])
        multiplier *= 1 + step
    out[_MULTIPLIER] = multiplier
