"""Double precision in JAX, for one block and one thread at a time."""

from contextlib import AbstractContextManager
from typing import Any


def double_precision() -> AbstractContextManager[Any]:
    """Compute in float64 inside the block, and leave the user's own setting as it was."""
    import jax

    return jax.enable_x64(True)
