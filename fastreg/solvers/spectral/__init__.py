"""Ridge, principal components and partial least squares from a triangular factor."""
