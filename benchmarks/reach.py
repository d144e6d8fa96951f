"""List the compiled kernels that no workload reaches, and fail if there are any."""

import sys
import warnings
from importlib import import_module

from fastreg_kernels.catalogue import declare_kernels
from fastreg_kernels.jit.compiler import REGISTRY

from .catalogue import WORKLOADS, tiny


def unreached():
    """Kernels load on first use, with those that they call, so the others are still unloaded."""
    for work in map(tiny, WORKLOADS.values()):
        data = work.make()
        for call in work.ours.values():
            call(*data)
    import_module("fastreg.nopython")
    declare_kernels()
    return sorted(name for name, kernel in REGISTRY.items() if kernel._loaded is None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    missing = unreached()
    print(*missing, f"{len(REGISTRY) - len(missing)} of {len(REGISTRY)} kernels reached", sep="\n")
    sys.exit(bool(missing))
