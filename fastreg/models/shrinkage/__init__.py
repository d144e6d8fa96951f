"""Ridge, principal components and partial least squares: whole paths from one factor."""
