"""Chunks that are read in order on this machine, while the last one is being worked on."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from queue import SimpleQueue
from typing import Any

import numpy as np

from ...data.columns import Array
from ...support.pool import await_exit
from ...support.progress import Progress
from .batches import batch_rows, batches
from .parts import cut, index_among, join, length
from .queries import joint_batches, joint_query, may_vary
from .reader import HEAD, ChunkReader, Parts, Place, RowsChangedError, Task, locating, visit

#: Chunks that may be read before their turn.
_AHEAD = 2
#: Batches that have less than this share of the wanted rows are joined.
_SHORT = 1 / 16
#: A source that has no more than this share of one batch's rows is kept in memory.
SMALL = 1 / 4


class _Cursor:
    """A position in one argument, which hands out its rows in runs of any length."""

    def __init__(self, reader: Iterator[Any]) -> None:
        self.reader = reader
        self.rest: Any = None

    def take(self, least: int, most: int | None = None) -> Any:
        """Return the next rows.

        They are fewer than `least` only at the end, and None after that.
        """
        runs, rows = [], 0
        while rows < least:
            run = next(self.reader, None) if self.rest is None else self.rest
            if run is None:
                break
            self.rest = None
            if most is not None and rows + length(run) > most:
                run, self.rest = cut(run, 0, most - rows), cut(run, most - rows, length(run))
            runs.append(run)
            rows += length(run)
        return join(runs) if rows else None


class Stream(ChunkReader):
    """A reader of files or mapped arrays. The first argument decides where the others are cut."""

    def __init__(self, arguments: Parts, columns: list[Any] | None, progress: Any) -> None:
        """Prepare to read the arguments, and only those `columns` of the first."""
        self.arguments, self.columns, self.progress = arguments, columns, progress
        self._joint = joint_query(arguments, columns)
        self._batch_rows = batch_rows(next(iter(arguments.values())), columns)
        #: The chunks that `head` has read, and the rest of that pass, or None if there is no more.
        self._first: list[Parts] = []
        self._rest: Generator[Parts, None, None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | ({"_first": [], "_rest": None} if self._rest else {})

    def head(self, whole: bool = False) -> Parts:
        """Begin a pass, and finish it if the source proves small, which is then not read again.

        A query that may vary is always read again, so that the checksums show if it does.
        """
        most = 0 if any(map(may_vary, self.arguments.values())) else self._batch_rows * SMALL
        chunks, rows = self._read(), 0
        for parts in chunks:
            self._first.append(parts)
            if (rows := rows + length(next(iter(parts.values())))) > most:
                self._rest = chunks
                break
        head = self._first[0] if self._first else {}
        self.is_whole = whole and len(self._first) == 1 and not self._rest
        if not self.is_whole:
            head = {name: cut(part, 0, min(HEAD, length(part))) for name, part in head.items()}
        self.head_index = index_among(head.values())
        return head

    def _chunks(self) -> Generator[Parts, None, None]:
        """Yield the chunks of one pass, beginning with any that have been read."""
        if self._first and not self._rest:
            yield from self._first
            return
        first, rest, self._first, self._rest = self._first, self._rest, [], None
        with closing(_ahead(rest or self._read())) as chunks:
            while first:
                yield first.pop(0)
            yield from chunks

    def each(self, task: Task) -> Iterator[Any]:
        chunks = self._chunks()
        known, lengths, start = self.lengths, list[int](), 0
        total = sum(known) if known else self._stated_rows()
        with closing(chunks), Progress(self.progress, total, "row") as bar:
            while parts := next(chunks, None):
                number, rows = len(lengths), length(next(iter(parts.values())))
                expected = None if known is None else known[number] if number < len(known) else 0
                yield visit(task, self.place(number, start, expected, total or start + rows), parts)
                lengths.append(rows)
                start, parts = start + rows, None
                bar.update(rows)
        if known not in (None, lengths):
            raise RowsChangedError(f"chunk {len(lengths)}")
        self.lengths = lengths

    def gather(self, task: Task, shape: tuple[int, ...]) -> Array:
        if self.lengths is None:
            return np.concatenate(list(self.each(task)))
        out, start = np.empty((sum(self.lengths), *shape)), 0
        for values in self.each(task):
            out[start : start + len(values)] = values
            start += len(values)
        return out

    def _stated_rows(self) -> int | None:
        """Return the number of rows, if some argument knows it without being read."""
        return next((length(v) for v in self.arguments.values() if hasattr(v, "shape")), None)

    def _read(self) -> Generator[Parts, None, None]:
        """Yield the arguments' next rows together, and raise if one ends before another."""
        lead, size, number, start = next(iter(self.arguments)), self._batch_rows, 0, 0
        readers = {
            name: batches(argument, self.columns if name == lead else None, size)
            for name, argument in self.arguments.items()
        }
        if self._joint is not None:
            readers |= joint_batches(self._joint, size)
        cursors = {name: _Cursor(reader) for name, reader in readers.items()}
        first, least = cursors.pop(lead), max(HEAD, int(size * _SHORT))
        while True:
            with locating(Place(number, start, None, 0)):
                parts = {lead: first.take(least)}
                rows = 0 if parts[lead] is None else length(parts[lead])
                parts |= {name: c.take(rows or 1, rows or 1) for name, c in cursors.items()}
            for name, part in parts.items():
                found = 0 if part is None else length(part)
                if found != rows:
                    short, long = (name, lead) if found < rows else (lead, name)
                    ends = start + min(found, rows)
                    raise ValueError(f"{short} has {ends} rows, but {long} has more")
            if not rows:
                return
            yield parts
            number, start = number + 1, start + rows


def _ahead(chunks: Generator[Parts, None, None]) -> Generator[Parts, None, None]:
    """Yield the same chunks, read by another thread."""
    ready: SimpleQueue[Parts | BaseException | None] = SimpleQueue()
    room, stopped = threading.Semaphore(_AHEAD), threading.Event()

    def read() -> None:
        try:
            with closing(chunks):
                while room.acquire() and not stopped.is_set():
                    ready.put(parts := next(chunks, None))
                    if parts is None:
                        return
        except BaseException as error:
            ready.put(error)

    reader = threading.Thread(target=read, name="fastreg reader", daemon=True)
    reader.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
        await_exit(reader)  # so that a fork straight after the fit finds no thread
    finally:
        stopped.set()
        room.release()
