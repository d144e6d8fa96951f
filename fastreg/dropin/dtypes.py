"""The dtypes that both `numpy.linalg` and the kernels take."""

import numpy as np

from fastreg_kernels.engine.readers import READABLE

#: The type of NumPy's results for each. It refuses float16.
RESULTS = {
    dtype: np.float32 if dtype.char == "f" else np.float64
    for dtype in READABLE
    if dtype.char != "e"
}
