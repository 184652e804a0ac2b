"""What every plot needs."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def plain(text: object) -> str:
    """A user's name as it was typed, not as mathematics."""
    return str(text).replace("$", r"\$")
