"""Filling the kernel cache, and reporting what kernels are compiled for."""

from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import NamedTuple

import fastreg_kernels
from fastreg_kernels.batch.generalised_lanes import CONVEX, family_lanes
from fastreg_kernels.batch.robust_lanes import loss_lanes
from fastreg_kernels.batch.rows import picker
from fastreg_kernels.engine.readers import reader
from fastreg_kernels.irls.families import FAMILIES, family_rule, theta_rule
from fastreg_kernels.irls.links import LINKS, transform
from fastreg_kernels.irls.losses import LOSSES, robust_rule
from fastreg_kernels.irls.response import response_step
from fastreg_kernels.jit import cache, target
from fastreg_kernels.jit.compiler import REGISTRY
from fastreg_kernels.linear.influence import MEASURES, measure

from .data.columns import READABLE
from .engine.pool import thread_count


class Runtime(NamedTuple):
    """What `precompile` found."""

    cpu: str
    vector_bits: int
    threads: int
    kernels: int
    cache: Path | None  # None if no folder could be written

    def __str__(self) -> str:
        stored = (
            f"cached in {self.cache}"
            if self.cache
            else "not cached; set NUMBA_CACHE_DIR to a writable folder"
        )
        return (
            f"CPU:      {self.cpu}\nVectors:  {self.vector_bits} bits\n"
            f"Threads:  {self.threads}\nKernels:  {self.kernels}, {stored}"
        )


def precompile() -> Runtime:
    """Compile every kernel for this CPU now, so that no later call or process has to.

    `python -m fastreg` does the same from a shell.

    >>> import fastreg as fr
    >>> fr.precompile().vector_bits in (128, 256, 512)
    True
    """
    declare_kernels()
    for function in list(REGISTRY.values()):
        function.load()
    folders = [cache.find(name) for name in REGISTRY]
    folder = folders[-1] if all(folders) else None
    return Runtime(target.CPU, 64 * target.WIDTH, thread_count(), len(REGISTRY), folder)


def declare_kernels() -> None:
    """Run every kernel's factory, so that `REGISTRY` has all names. Nothing is compiled."""
    # Some modules are imported only by the first call that needs them.
    for module in walk_packages(fastreg_kernels.__path__, "fastreg_kernels."):
        import_module(module.name)
    for dtype in READABLE:
        reader(dtype)
        picker(dtype)
    for name, links in CONVEX.items():
        for link in links:
            family_lanes(name, link)
    for name in LOSSES:
        loss_lanes(name)
    for name in MEASURES:
        measure(name)
    for name, family in FAMILIES.items():
        response_step(name)
        for link in family.links:
            family_rule(name, link)
    for link in FAMILIES["negative_binomial"].links:
        theta_rule(link)
    for name in LINKS:
        transform(name)
    for name in LOSSES:
        robust_rule(name)
        robust_rule(name, True)
