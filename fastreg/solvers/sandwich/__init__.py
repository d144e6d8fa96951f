"""The scores that sandwich covariances are made of, and their sums."""
