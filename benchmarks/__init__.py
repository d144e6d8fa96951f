"""Workloads, and the three ways to time them: asv, pytest-benchmark and `compare`."""
