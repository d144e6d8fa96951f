"""Row steps for ridge, principal components and partial least squares."""
