"""What fits share: inference, covariances, influence, predictions and reports."""
