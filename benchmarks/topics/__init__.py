"""The workloads by topic. Each module defines `WORKLOADS`, which the catalogue gathers."""
