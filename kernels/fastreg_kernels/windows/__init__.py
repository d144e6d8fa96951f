"""Least squares in moving windows, with a stretch of the series in each SIMD lane.

No row is ever removed from a factorisation (downdated), since that loses accuracy. Each window is
instead the merge of two factors that were built by adding rows, as in the two-stacks algorithm for
sliding-window aggregation (Tangwongsan, Hirzel and Schneider 2017).

Many responses on one design are fitted a *band* at a time. Each lane then takes the same stretch of
a different response, with a factor of its own, so their missing values need not agree.

- `series` reads the rows, by *position*: a row's place when the groups are laid end to end.
- `factors` holds the QR factor of a set of rows, and adds a row or another factor to it.
- `moments` carries a factor's sampling variances along, for weights that fade.
- `ranges` finds the factor of a long range of positions from a tree of smaller ones.
- `stretches` is the main loop. A *stretch* is a run of consecutive windows that one lane fits.
- `solve` turns a window's factor into coefficients and statistics.
- `sandwich` sums a window's scores for its robust covariance.
- `null_space` finds what a rank-deficient window cannot estimate.
"""
