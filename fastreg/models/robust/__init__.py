"""M-estimates, quantiles and other norms."""
