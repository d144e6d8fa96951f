"""The exact last steps of quantile and minimax regressions."""
