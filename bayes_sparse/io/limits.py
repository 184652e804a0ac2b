"""Limits on the size that a file may declare. docs/files.md states them."""

from bayes_sparse._runtime.memory import describe_bytes, require_memory

MAX_FEATURES = 100_000_000
MAX_IMAGE_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE = 256 * 2**20  # Below this, any ratio is harmless.


def check_features(count: int) -> None:
    if count > MAX_FEATURES:
        raise ValueError(
            f"it declares {count:,} features, and the limit is {MAX_FEATURES:,}. "
            "Number the features consecutively."
        )


def check_unpacked(size: int, packed_size: int, *, working_copies: float = 1) -> None:
    """Refuse content of `size` bytes that came out of `packed_size` bytes on disk."""
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"its content takes {describe_bytes(size)}, and the limit is "
            f"{describe_bytes(MAX_UNPACKED_BYTES)}."
        )
    if size > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * packed_size):
        raise ValueError(
            f"its {describe_bytes(packed_size)} unpack to {describe_bytes(size)} or more, beyond "
            f"the limit of {MAX_EXPANSION} to 1. If it is genuine, store it uncompressed."
        )
    require_reading_memory(size * working_copies)


def require_reading_memory(n_bytes: float) -> None:
    require_memory(n_bytes, "reading it", "Use fewer samples or features, or a sparse format.")
