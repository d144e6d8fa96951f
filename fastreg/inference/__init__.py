"""What fits share: tests, covariances, influence and predictions."""
