"""Row steps and small solvers for Box–Cox, Deming, the geometric median and selection."""
