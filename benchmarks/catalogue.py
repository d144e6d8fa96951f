"""Every workload by name. Each topic's module defines its own, once for all three ways to time."""

from importlib import import_module

_TOPICS = "workloads reweighted curves formulas batch repeated_fits chunks shrinkage toolkit"
WORKLOADS = {
    work.name: work
    for topic in _TOPICS.split()
    for work in import_module(f"{__package__}.{topic}").WORKLOADS
}
