"""The passes over the rows that IRLS asks for, each with its cost."""

from functools import lru_cache

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls import loop, steps
from fastreg_kernels.irls import state as s
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS

from ...rows.factor import qr_step
from ...rows.step import Step

#: A pass that gives only the `Sums`. The loop itself never asks for one.
SUMS_PASS = -3
#: A pass that the driver may make in place of a QR pass, which gives R's square.
GRAM_PASS = -4


@lru_cache(maxsize=256)
def reweighted_steps(
    layout: Layout, rule: Compiled, rescale: Compiled | None, multinomial: bool, stride: int
) -> dict[int, Step]:
    """Return the row step for each kind of pass, on one tile in `stride`."""
    linear, reading = qr_step(layout), 0.4 * layout.p * layout.k + 2
    short, gradient = s.gradient_end(layout), 1.5 * reading + 3 * layout.k
    cost = gradient + (0.01 * (layout.k * layout.pivots) ** 2 if multinomial else linear.cost)
    pipelined = linear.pipelined and not multinomial
    merge = steps.merge_grams if multinomial else steps.merge_qr_passes
    size = short + s.curvature_size(layout, multinomial)

    def apply(cost: float, merge: Compiled | None, size: int, option: int) -> Step:
        shared = pipelined and option >= steps.WITH_CURVATURE
        return Step(steps.rule_step, cost, merge, size, False, option, shared, rule, stride)

    return {
        QR_PASS: apply(cost, merge, size, steps.WITH_CURVATURE),
        GRAM_PASS: apply(
            gradient + linear.cost / 2, steps.merge_products, size, steps.WITH_PRODUCTS
        ),
        GRADIENT: apply(gradient, steps.merge_gradients, short, steps.WITH_GRADIENT),
        SUMS_PASS: apply(gradient, steps.merge_sums, s.SUMS, steps.JUST_SUMS),
        loop.SEPARATION_CHECK: Step(steps.separation_step, 2 * reading, steps.merge_changes, 1),
        loop.ABS_RESIDUALS: Step(steps.abs_residual_step, reading, rule=rescale),
    }


def loop_jobs(
    layout: Layout,
    rule: Compiled,
    rescale: Compiled | None,
    multinomial: bool = False,
    stride: int = 1,
) -> tuple[Pass, ...]:
    """Return the four passes of a kernel that drives a whole run, in the order it takes them."""
    passes = reweighted_steps(layout, rule, rescale, multinomial, stride)
    return tuple(
        passes[kind].job for kind in (QR_PASS, GRADIENT, loop.SEPARATION_CHECK, loop.ABS_RESIDUALS)
    )
