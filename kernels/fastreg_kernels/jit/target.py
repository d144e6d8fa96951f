"""The CPU that kernels are compiled for, and the vector shapes that suit it."""

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

# Numba's own choice: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the host.
CPU: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TRIPLE: str = llvm.get_process_triple()
BOUNDS_CHECK = bool(config.BOUNDSCHECK)

_enabled = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
_arm = TRIPLE.startswith(("aarch64", "arm64"))

#: Doubles in a vector register.
WIDTH = 8 if "avx512f" in _enabled else 4 if "avx" in _enabled else 2
#: Tile columns that an inner kernel updates at once. Four need 32 vector registers.
COLUMNS = 4 if WIDTH == 8 or _arm else 2
HAS_FMA = _arm or bool({"fma", "avx512f"} & _enabled)
