"""Rows that are larger than memory. This package is imported on first use.

A `ChunkReader` (`Stream` on this machine, `DaskReader` for Dask) runs jobs over chunks and merges
their results in a tree. A `PassRunner` makes each chunk into `MemoryRows`, and checks that it has
not changed. `ChunkedRows` puts that behind the `Rows` interface, so the models and their kernels
are the ones that run in memory.
"""
