"""The kernels of a scan. `steps` describes the method."""
