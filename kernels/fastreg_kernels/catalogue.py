"""Every kernel, including those that factories make."""

from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from .batch.generalised_lanes import family_lanes, lane_links
from .batch.robust_lanes import loss_lanes
from .batch.rows import picker
from .batch.scans.columns import column_reader, missing_finder, transposer
from .batch.scans.sums import RULES, newton_step
from .engine.readers import READABLE, reader
from .irls.averages import mean_summer
from .irls.families import FAMILIES
from .irls.family_rules import family_rule, remainder_rule, remainders, theta_rule
from .irls.links import LINKS, transform
from .irls.losses import LOSSES, robust_rule
from .irls.outputs import link_limits, weight_step
from .irls.repeated import sum_saturated
from .irls.response import response_step
from .linear.influence import MEASURES, measure
from .shrinkage.deviance import PENALISED, family_terms


def declare_kernels() -> None:
    """Run every kernel's factory, so that `REGISTRY` has all names. Nothing is compiled."""
    # Some modules are imported only by the first call that needs them.
    for module in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)
    for dtype in READABLE:
        reader(dtype)
        picker(dtype)
        column_reader(dtype)
        missing_finder(dtype)
        transposer(dtype.itemsize)
    for name in RULES:
        newton_step(name)
    for name in LOSSES:
        loss_lanes(name)
    for name in MEASURES:
        measure(name)
    for name, family in FAMILIES.items():
        response_step(name)
        sum_saturated(name)
        for link in family.links:
            family_rule(name, link)
        for link in lane_links(name):
            family_lanes(name, link)
        if family.likelihood and family.likelihood.remainder:
            remainder_rule(name)
            remainders(name)
    for link in FAMILIES["negative_binomial"].links:
        theta_rule(link)
    for name in PENALISED:
        family_terms(name)
    for name in LINKS:
        transform(name)
        mean_summer(name)
        link_limits(name)
    for name in LOSSES:
        robust_rule(name)
        robust_rule(name, True)
        weight_step(name)
