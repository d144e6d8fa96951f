"""Data that are larger than memory. Imported on first use.

    files or partitions → feed → an in-memory source for each chunk → totals, merged in a tree

A feed (`stream` on this machine, `graph` for Dask) runs jobs over chunks. `source` puts that behind
the engine's seam, so the models and their kernels are the ones that run in memory.
"""
