"""Exact solutions of the linear programmes of quantile and minimax regression."""
