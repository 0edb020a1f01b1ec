"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Booleans = NDArray[np.bool_]

# C-contiguous arrays of a fixed rank, for the fields of a `Record`.
type Floats1D = Floats
type Floats2D = Floats
type Floats3D = Floats
type Floats4D = Floats
type Integers1D = Integers
type Integers2D = Integers
