"""Filling the kernel cache, and reporting what kernels are compiled for."""

from pathlib import Path
from typing import NamedTuple

from fastreg_kernels.catalogue import declare_kernels
from fastreg_kernels.jit import cache, target
from fastreg_kernels.jit.compiler import REGISTRY

from .support.pool import thread_count


class Runtime(NamedTuple):
    """What `precompile` found."""

    #: The name of the processor that the kernels are compiled for.
    cpu: str
    #: The width of its SIMD registers.
    vector_bits: int
    #: The number of threads that a large fit uses.
    threads: int
    #: The number of kernels that are ready.
    kernels: int
    #: The folder that holds them, or None if no folder could be written.
    cache: Path | None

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
