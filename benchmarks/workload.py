"""A workload is a data set, our calls on it, the peers' calls and the ratios that we aim for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

#: The survey crosses most calls with these numbers of rows.
SMALL, MEDIUM, LARGE = SIZES = (107, 10_333, 1_003_001)
#: The same, for a peer that takes seconds on a million rows.
FEWER = (SMALL, MEDIUM, 100_003)
#: The tags of a headline workload that the survey also takes, in place of a copy of it.
BOTH = frozenset({"headline", "survey"})


@dataclass(frozen=True)
class Workload:
    """Several calls that answer one question about the same data.

    Each call takes what `make` returns. It gives an array, or a tuple of arrays, which the other
    calls must match. `make` fits no peer's model, so that our calls can be timed without peers.
    """

    name: str
    #: The number of rows, over all the fits of a batch. It decides the tag for size.
    rows: int
    #: Name its sizes `n`, `rows`, `count` or `p`, so that smoke runs can shrink them.
    make: Callable[[], tuple]
    ours: dict[str, Callable]
    peers: dict[str, Callable]
    #: How many times as fast as each peer we aim to be.
    goals: dict[str, float] = field(default_factory=dict)
    #: The kernel that takes most of the time, if any, which makes this a pytest-benchmark case.
    kernel: str | None = None
    #: How far answers may differ, relative to the largest entry of each array.
    tolerance: float = 1e-7
    #: The catalogue adds a tag for the topic and one for the size.
    tags: frozenset[str] = frozenset({"headline"})

    @property
    def calls(self) -> dict[str, Callable]:
        return self.ours | self.peers


def case(
    name: str,
    rows: int,
    make: Callable[[], tuple],
    ours: Callable,
    peers: dict[str, Callable],
    *,
    goal: float | None = None,
    tolerance: float = 1e-6,
) -> Workload:
    """Return a workload of the survey, whose goal is to match each peer.

    From 100,000 rows on, the goal is to be twice as fast. Give `goal` only where the time is that
    of the user's own function, or where the manual states a lower one.
    """
    goals = dict.fromkeys(peers, goal or (2 if rows >= 100_000 else 1))
    name, tags = f"{name}, {rows:,}", frozenset({"survey"})
    return Workload(name, rows, make, {"fastreg": ours}, peers, goals, None, tolerance, tags)


def cases(
    name: str,
    sizes: Iterable[int],
    make: Callable[[int], tuple],
    ours: Callable,
    peers: dict[str, Callable],
    **options: float | None,
) -> list[Workload]:
    """Return a workload of the survey for each number of rows, which `make` takes."""
    return [case(name, n, partial(make, n), ours, peers, **options) for n in sizes]


def unread(fit):
    """Return a shallow copy of a fit, so that the members read from it are not cached in the fit.

    `copy.copy` would go through the fit's pickling, which takes longer than most members do.
    """
    twin = object.__new__(type(fit))
    vars(twin).update(vars(fit))
    return twin
