"""Fresh interpreters that import the same fastreg as the tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import fastreg
import fastreg_kernels

#: Seconds after which a child counts as hung.
PATIENCE = 600
_PATH = [str(Path(package.__file__).parents[1]) for package in (fastreg, fastreg_kernels)]


def start(*arguments, first_on_path=None, **variables):
    """Start Python with these environment variables. A value of None removes one."""
    path = os.pathsep.join([str(first_on_path), *_PATH] if first_on_path else _PATH)
    merged = {**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "utf-8", **variables}
    return subprocess.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process):
    """What a process printed. It must succeed."""
    with process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 0, f"{output[-6000:]}\n{errors[-6000:]}"
    return output.strip()


def run(code, *arguments, **options):
    return finish(start("-c", textwrap.dedent(code), *arguments, **options))
