"""Many small fits in one call. A *problem* is the data of one of them.

A SIMD vector holds WIDTH floats, and each place in it is a *lane*. The `*_lanes` modules put one
problem in each lane, so that scalar textbook code fits WIDTH problems at once. They take only the
easy cases: a lane that is in any doubt leaves its problem PENDING.

The *general loops* (`linear`, `reweighted` and `curves`) then take those one at a time. Each copies
a problem to a buffer and runs the single fit's own solver on it. What even they cannot finish is
HANDED_OVER to the single fit's Python function.

`job` describes a batch and its outputs, and `rows` reads the caller's arrays. In the lanes' code,
`j` is `job`, which names the measures, and `v` is `lanes`, which names the other vectors.
"""
