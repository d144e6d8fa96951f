"""Every workload by name. Each topic's module defines its own, once for all three ways to time."""

from . import (
    batch,
    chunks,
    curves,
    formulas,
    repeated_fits,
    reweighted,
    shrinkage,
    toolkit,
    workloads,
)

_TOPICS = (
    workloads,
    reweighted,
    curves,
    formulas,
    repeated_fits,
    batch,
    chunks,
    shrinkage,
    toolkit,
)
WORKLOADS = {work.name: work for topic in _TOPICS for work in topic.WORKLOADS}
