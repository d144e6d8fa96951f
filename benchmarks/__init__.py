"""One catalogue of workloads, and the commands that time them.

Workloads call only fastreg's public API, so that they run on any checkout of the library.
"""
