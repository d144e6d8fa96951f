"""Running passes over rows, and driving them to a least-squares solution."""
