"""Fill the kernel cache, and report the CPU, vector width and threads."""

import argparse

from . import __version__, precompile

argparse.ArgumentParser("python -m fastreg", description=__doc__).parse_args()
print(f"fastreg {__version__}", flush=True)
print(precompile())
