"""The limits that a container, threadpoolctl and Dask set on threads and memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastreg as fr
from fastreg.support import pool, resources

VERSION_1 = "4:memory:/pod/app\n3:cpu,cpuacct:/pod/app\n0::/\n"
VERSION_2 = "0::/pod/app\n"
MIB = 1 << 20


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")
        resources.cpu_quota.cache_clear()

    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    yield enter
    resources.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        (VERSION_2, {"pod/app/cpu.max": "max 100000"}, None),
        (VERSION_2, {"cpu.max": "50000 100000"}, 1),
        (VERSION_2, {"pod/app/cpu.max": "800000 100000", "pod/cpu.max": "250000 100000"}, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
        (VERSION_1, {"cpu/pod/cpu.cfs_quota_us": 2000, "cpu/pod/cpu.cfs_period_us": 2000}, 1),
    ],
)
def test_cpu_quota(container, membership, files, quota):
    container(membership, files)
    assert resources.cpu_quota() == quota
    assert quota is None or pool.thread_count() <= quota


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (VERSION_2, {"pod/app/memory.max": "max", "pod/memory.max": 100 * MIB}),
        (VERSION_1, {"memory/memory.limit_in_bytes": 100 * MIB}),
    ],
)
def test_memory_limit(container, membership, files):
    assert resources.memory_limit() > 100 * MIB  # with no control groups, as on macOS
    container(membership, files)
    for rows, columns in (2000, 4000), (3, 400_000):  # The second needs no p × p factor.
        with pytest.raises(ValueError, match="too many columns.* 0.1 GiB"):
            fr.ols(np.broadcast_to(1.0, (rows, columns)), np.ones(rows))


@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpoolctl(user_api, monkeypatch):
    monkeypatch.setattr(pool, "_available_threads", lambda: 8)
    with threadpool_limits(4, user_api):
        with threadpool_limits(1, user_api):
            assert pool.thread_count() == 1
            with fr.threads(3):
                assert pool.thread_count() == 3
        assert pool.thread_count() == 4
    monkeypatch.setattr(pool, "_available_threads", lambda: 9)
    assert pool.thread_count() == 9


@pytest.mark.parametrize("setting", ["num_workers", "pool", "scheduler"])
def test_dasks_own_limit(setting, rng):
    running, overlaps = threading.Lock(), []

    def read(block):
        overlaps.append(running.locked())
        with running:
            time.sleep(0.005)
        return block

    x, y = rng.normal(size=(2, 400))
    lazy = da.from_array(x, 50).map_blocks(read, meta=x[:0])
    with (
        ThreadPoolExecutor(1) as executor,
        dask.config.set({setting: 1 if setting == "num_workers" else executor}),
        fr.threads(4),
    ):
        fit = fr.glm(lazy, y > 0, "binomial")
    assert overlaps and not any(overlaps)
    assert np.allclose(fit.coef, fr.glm(x, y > 0, "binomial").coef)
