"""The way in for data: whatever the caller holds becomes columns that kernels can read."""
