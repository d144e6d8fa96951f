"""The rows of a fit, wherever they lie: in memory, sparse, or in chunks."""
