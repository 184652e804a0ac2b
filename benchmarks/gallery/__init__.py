"""`infer` against NUTS and nutpie on a gallery of models: accuracy, and effective samples a second.

Each model runs in a process of its own, under a memory cap, and each of its runs is saved as it
ends. Run the command again to go on from where it stopped. `python -m benchmarks.gallery` also
takes the names of some models, and parts to skip.
"""

from pathlib import Path

from benchmarks.gallery.command import measure_all
from benchmarks.gallery.summary import summary


def run(data: Path) -> str:
    """Prints every model's figures, and returns a summary of them."""
    return summary(measure_all(data))
