"""Sharing jobs among threads."""

import threading

import fastreg as fr
from fastreg.support import pool
from fastreg.support.jobs import even_cuts, run_jobs


def test_threads_have_their_own_workers_and_do_each_job_once():
    makers, done, meeting = [], [], threading.Barrier(2, timeout=30)

    def new_worker():
        makers.append(owner := threading.get_ident())

        def work(first, end):
            assert threading.get_ident() == owner
            meeting.wait()
            done.extend(range(first, end))

        return work

    with fr.threads(2):
        run_jobs(even_cuts(11, 3), new_worker, None)
    assert sorted(done) == list(range(11))
    assert makers[0] == threading.get_ident() != makers[1] and len(makers) == 2


def test_threads_do_not_keep_the_context_in_which_they_began(monkeypatch):
    monkeypatch.setattr(pool, "_pool", own := pool._Pool())
    seen = []
    with fr.threads(3):
        pool.share(lambda: seen.append(pool.chosen_threads()), seen.clear, 1, lengthy=True)
    own.retire()
    assert seen == [None]
