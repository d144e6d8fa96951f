"""The CPU that kernels are compiled for, and the vector shapes that suit it."""

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features, initialize_llvm
from numba.core.compiler_lock import global_compiler_lock

# Numba's own choice: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the host.
CPU: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TRIPLE: str = llvm.get_process_triple()
BOUNDS_CHECK = bool(config.BOUNDSCHECK)

_PROBE = """
declare <8 x double> @llvm.fmuladd.v8f64(<8 x double>, <8 x double>, <8 x double>)
define <8 x double> @probe(<8 x double> %a, <8 x double> %b, <8 x double> %c) {
  %d = call <8 x double> @llvm.fmuladd.v8f64(<8 x double> %a, <8 x double> %b, <8 x double> %c)
  ret <8 x double> %d
}
"""
#: The mark that each feature leaves in the probe's x86 assembly.
_MARKS = {"avx512f": "%zmm", "avx": "%ymm", "fma": "vfmadd"}


@global_compiler_lock
def _implied_features(cpu: str, features: str) -> set[str]:
    """Find the vector features of a named CPU. LLVM shows them only in the code that it emits."""
    initialize_llvm()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(cpu, features)
    assembly = machine.emit_assembly(llvm.parse_assembly(_PROBE))
    return {feature for feature, mark in _MARKS.items() if mark in assembly}


if config.CPU_NAME is None and config.CPU_FEATURES is None:
    _enabled = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
else:
    _enabled = _implied_features(CPU, config.CPU_FEATURES or "")
_arm = TRIPLE.startswith(("aarch64", "arm64"))

#: Doubles in a vector register.
WIDTH = 8 if "avx512f" in _enabled else 4 if "avx" in _enabled else 2
#: Tile columns that an inner kernel updates at once. Four need 32 vector registers.
COLUMNS = 4 if WIDTH == 8 or _arm else 2
HAS_FMA = _arm or bool({"fma", "avx512f"} & _enabled)
