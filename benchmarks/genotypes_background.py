"""The genotype benchmark, where every variant also has a tiny effect."""

from pathlib import Path

from benchmarks import genotypes

TRAITS, BACKGROUND = 40, 0.3


def run(data: Path) -> str:
    return "\n\n".join(genotypes.run(data, binary, TRAITS, BACKGROUND) for binary in (False, True))
