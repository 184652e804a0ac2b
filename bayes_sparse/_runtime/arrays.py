"""Names for array types."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # A NumPy array or a SciPy sparse matrix, samples in rows.
