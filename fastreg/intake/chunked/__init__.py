"""The way in for data that are larger than memory. It is imported on first use."""
