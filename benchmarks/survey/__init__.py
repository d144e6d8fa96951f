"""Every public call beside its fastest peer, at three sizes and through each way of holding data.

Each module here but `__main__` and `grid` defines `WORKLOADS`. `python -m benchmarks.survey` times
them all and lists the ratios, worst first.
"""
