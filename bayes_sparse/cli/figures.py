"""Figures made without pyplot, so that no window opens and no global state changes."""

import io
import warnings
from collections.abc import Callable

from matplotlib.figure import Figure


def png(
    draw: Callable[..., object], *data: object, size: tuple[float, float], panels: int = 1
) -> bytes:
    """The picture that `draw(*data, ax=...)` makes."""
    with warnings.catch_warnings():
        # A name in another script is drawn as boxes; the tables beside the figure spell it out.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(*data, ax=figure.subplots(1, panels))
        stream = io.BytesIO()
        figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
    return stream.getvalue()
