"""The genotype benchmark on the signs of its traits. susieR fits them as numbers."""

from pathlib import Path

from benchmarks import genotypes


def run(data: Path) -> str:
    return genotypes.run(data, binary=True)
