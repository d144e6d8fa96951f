"""The kernel cache is never stale, and never a reason to fail."""

import compileall
import marshal
import os
import shutil
import time
from pathlib import Path

import pytest

import fastreg_kernels
from fastreg_kernels.jit import cache

from ..helpers.processes import finish, run, start

CALLER = """
from .callee import constant
from .jit import kernel

@kernel
def answer() -> int:
    return constant() + 1
"""
CALLEE = """
from .jit import routine

@routine
def constant() -> int:
    return {}
"""
ASK = "from fastreg_kernels.caller import answer; print(answer())"


class Install:
    """A copy of the compiler, with two kernels that compile quickly."""

    def __init__(self, root):
        self.root, self.package, self.cache = root, root / "fastreg_kernels", root / "cache"
        source = Path(fastreg_kernels.__file__).parent
        without = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source / "jit", self.package / "jit", ignore=without)
        (self.package / "__init__.py").touch()
        (self.package / "caller.py").write_text(CALLER)
        (self.package / "callee.py").write_text(CALLEE.format(1))

    def start(self, **variables):
        variables = {"NUMBA_CACHE_DIR": self.cache, "PYTHONDONTWRITEBYTECODE": 1, **variables}
        return start("-c", ASK, first_on_path=self.root, **variables)

    def ask(self, **variables):
        return int(finish(self.start(**variables)))


def stored(folder):
    """A file that is compiled again gets a new stamp."""
    paths = folder.rglob("fastreg-*/*")
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_an_edit_to_a_callee_in_another_file_is_seen(install):
    callee = install.package / "callee.py"
    times = callee.stat().st_atime_ns, callee.stat().st_mtime_ns
    assert install.ask() == 2
    callee.write_text(CALLEE.format(7))
    os.utime(callee, ns=times)
    assert install.ask() == 8


#: Serves the kernels from memory, as a frozen application's importer does.
FROZEN = """
import importlib.util, marshal, pathlib, sys
modules = marshal.loads(pathlib.Path(sys.argv[1]).read_bytes())

class Importer:
    def __init__(self, package):
        if not package.startswith("fastreg_kernels"):
            raise ImportError
        self.package = package
    def find_spec(self, name, *_):
        if name in modules:
            spec = importlib.util.spec_from_loader(name, self)
            spec.origin, spec.has_location = f"/absent/{name.replace('.', '/')}.pyc", True
            spec.submodule_search_locations = [name] if modules[name][0] else None
            return spec
    def iter_modules(self, prefix):
        for name, (is_package, _) in modules.items():
            parent, _, own = name.rpartition(".")
            if parent == self.package:
                yield prefix + own, is_package
    def get_code(self, name):
        return modules[name][1]
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(self.get_code(module.__name__), vars(module))

sys.meta_path.insert(0, Importer("fastreg_kernels"))
sys.path_hooks.insert(0, Importer)
"""


def pack(install, form):
    """Return the code and the entry of the path that import the kernels in this form."""
    target = install.root / form
    if form == "zip":
        return "", shutil.make_archive(target, "zip", install.root, install.package.name)
    if form == "bytecode":
        shutil.copytree(install.package, target / install.package.name, dirs_exist_ok=True)
        compileall.compile_dir(target, quiet=1, legacy=True, force=True)
        for path in target.rglob("*.py"):
            path.unlink()
        return "", target
    modules = {}
    for path in install.package.rglob("*.py"):
        name = ".".join(path.relative_to(install.root).with_suffix("").parts)
        code = compile(path.read_bytes(), name, "exec")
        modules[name.removesuffix(".__init__")] = path.stem == "__init__", code
    target.write_bytes(marshal.dumps(modules))
    return FROZEN, target


@pytest.mark.parametrize("form", ["zip", "bytecode", "frozen"])
def test_an_edit_is_seen_where_there_are_no_source_files(install, form):
    def ask(code, path):
        return int(run(code + ASK, path, first_on_path=path, NUMBA_CACHE_DIR=install.cache))

    packed = pack(install, form)
    assert ask(*packed) == ask(*packed) == 2
    assert len(stored(install.cache)) == 2
    (install.package / "callee.py").write_text(CALLEE.format(7))
    assert ask(*pack(install, form)) == 8


def test_kernels_compile_though_numba_is_disabled(tmp_path):
    code = """
        import numba, numpy as np, fastreg as fr
        from fastreg.nopython import leverage, lstsq
        x, y = np.arange(4), np.array([1.0, 2, 2, 5])
        own = numba.njit(lambda: lstsq(x, y, intercept=True))
        assert not hasattr(own, "py_func")
        assert np.allclose([fr.ols(x, y).coef, own()], [0.7, 1.2])
        assert np.allclose(leverage(x, intercept=True), [0.7, 0.3, 0.3, 0.7])
    """
    run(code, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path)


def test_damaged_and_missing_files_are_replaced(install):
    assert install.ask() == 2
    callee, caller = sorted(stored(install.cache))
    callee.write_bytes(callee.read_bytes()[:200])
    assert install.ask() == 2
    assert callee.stat().st_size > 200
    caller.unlink()
    assert install.ask() == 2
    assert sorted(stored(install.cache)) == [callee, caller]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_twenty_processes_on_an_empty_cache_compile_each_kernel_once(tmp_path):
    """They are forked after the import, which would take most of the time."""
    code = """
        import multiprocessing, fastreg as fr, fastreg.models.linear.ols
        from fastreg_kernels.jit import cache, translation

        def fit(slope):
            written, write = [], cache.write
            cache.write = lambda name, content: (written.append(name), write(name, content))
            barrier.wait()
            coef = fr.ols([0, 1, 2, 3], [1 + slope * x for x in range(4)]).coef
            assert abs(coef - [1, slope]).max() < 1e-13, coef
            return len(written)

        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(20)
        with context.Pool(20) as pool:
            print(sum(pool.map(fit, range(20), 1)))
    """
    compiled, files = int(run(code, NUMBA_CACHE_DIR=tmp_path)), stored(tmp_path)
    assert compiled == len(files) > 0
    code = "import fastreg as fr; print(fr.ols([0, 1, 2, 3], [1, 2, 2, 5]).coef.tolist())"
    assert run(code, NUMBA_CACHE_DIR=tmp_path) == "[0.7, 1.2]"
    assert stored(tmp_path) == files


def test_a_turn_that_never_ends_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDERS", [tmp_path])
    monkeypatch.setattr(cache, "_PATIENCE", 0.05)
    with cache.turn("kernel"), cache.turn("kernel"):
        cache.write("kernel", b"machine code")
    assert [path.name for path in tmp_path.iterdir()] == ["kernel"]


def test_the_turn_of_a_killed_process_is_over(tmp_path, monkeypatch):
    code = """
        import os, signal
        from fastreg_kernels.jit import cache

        if not os.fork():
            with cache.turn("kernel"):
                os.kill(os.getpid(), signal.SIGKILL)
        os.wait()
        print(cache.FOLDERS[0])
    """
    folder = Path(run(code, NUMBA_CACHE_DIR=tmp_path))
    assert [path.name for path in folder.iterdir()] == ["kernel.lock"]
    monkeypatch.setattr(cache, "FOLDERS", [folder])
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    with cache.turn("kernel"):
        pass
    assert not list(folder.iterdir())


@pytest.mark.parametrize(("days_apart", "kept"), [(1, 15), (25, 4)])
def test_a_new_folder_replaces_those_long_unused(days_apart, kept, tmp_path, monkeypatch):
    old = [tmp_path / f"fastreg-{i:020x}" for i in range(20)]
    strangers = [tmp_path / "fastreg-notes", tmp_path / ("other-" + "0" * 20)]
    for i, folder in enumerate(old + strangers):
        (folder / "kernel").mkdir(parents=True)
        os.utime(folder, (time.time() - i * days_apart * 86_400,) * 2)
    monkeypatch.setattr(cache, "FOLDERS", [tmp_path / ("fastreg-" + "f" * 20)])
    cache.write("kernel", b"machine code")
    assert set(tmp_path.iterdir()) == {*old[:kept], *strangers, *cache.FOLDERS}


def test_a_filled_read_only_install_compiles_nothing(install):
    defaults = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": install.root / "home"}
    assert install.ask(**defaults) == 2
    files = stored(install.package)
    folders = [install.package / "__pycache__", *{path.parent for path in files}]
    try:
        for folder in folders:
            folder.chmod(0o555)
        assert install.ask(**defaults) == 2
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert len(files) == 2 and stored(install.root) == files


def test_kernels_run_where_nothing_can_be_written(install):
    install.cache.touch()  # Unlike permissions, a file in the way stops root too.
    assert install.ask() == 2
    assert not stored(install.root)


def test_other_compiler_settings_do_not_share_files(install):
    assert install.ask(NUMBA_BOUNDSCHECK=0) == install.ask(NUMBA_BOUNDSCHECK=1) == 2
    assert len(stored(install.cache)) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"0", lambda data: data[::-1]],
    ids=["empty", "cut short", "longer", "scrambled"],
)
def test_a_damaged_file_reads_as_absent(damage, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDERS", [tmp_path])
    cache.write("kernel", b"machine code")
    assert cache.read("kernel") == b"machine code"
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("kernel") is None


def test_the_next_folder_serves_when_the_first_cannot(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "FOLDERS", [tmp_path / "file" / "first", tmp_path / "second"])
    cache.write("kernel", b"machine code")
    assert cache.read("kernel") == b"machine code"
    assert cache.find("kernel") == tmp_path / "second"
