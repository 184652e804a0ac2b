"""PLINK's .bed, .bim and .fam files, through bed-reader."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted, some, subset
from bayes_sparse.io.labels import whole_if_possible
from bayes_sparse.io.names import made_distinct
from bayes_sparse.io.readers.arrays import checked_matrix

_MAGIC = b"\x6c\x1b\x01"
_OTHER_GENOTYPES = {
    ".vcf": "--vcf",
    ".bcf": "--bcf",
    ".bgen": "--bgen",
    ".pgen": "--pfile",
    ".ped": "--pedmap",
}
_LINKED = 5e6  # Base pairs. Variants that are farther apart are hardly ever correlated.
_BLOCK = 2**24  # Genotypes.


def is_bed(path: Path) -> bool:
    """Whether it is PLINK's. Genotypes in another format are refused, with the way to convert."""
    for suffix in _OTHER_GENOTYPES.keys() & path.suffixes[-2:]:
        raise ValueError(
            f"genotypes are read from PLINK's .bed, and not from {suffix}. Convert them with "
            f"plink2 {_OTHER_GENOTYPES[suffix]} NAME --max-alleles 2 --make-bed --out NAME."
        )
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


def chromosome_names(written: pd.Series) -> pd.Series:
    """One spelling of each, so that "chr1" is "1" and "23" is "X"."""
    codes, distinct = pd.factorize(written, use_na_sentinel=False)
    plain = pd.Series(distinct, dtype=str).str.upper().str.replace(r"^CHR|\.0$", "", regex=True)
    return pd.Series(
        plain.replace({"23": "X", "24": "Y", "26": "MT", "M": "MT"}).to_numpy()[codes],
        written.index,
    )


class Genotypes:
    """How many copies of each variant's first allele each person has."""

    def __init__(self, path: Path) -> None:
        try:
            from bed_reader import open_bed
        except ImportError:
            raise ValueError(
                "it is a PLINK file, which needs bed-reader: pip install 'bayes-sparse[plink]'."
            ) from None
        if not is_bed(path):
            raise ValueError("it is not a PLINK .bed file, with its .bim and .fam beside it.")
        self.bed = open_bed(path)
        self.n_people, n_variants = self.bed.shape
        if path.stat().st_size != len(_MAGIC) + -(-self.n_people // 4) * n_variants:
            raise ValueError("its size does not fit its .bim and .fam. Copy all three again.")

    @cached_property
    def variants(self) -> pd.DataFrame:
        bed = self.bed
        return pd.DataFrame(
            {
                "name": bed.sid,
                "chromosome": chromosome_names(pd.Series(bed.chromosome)),
                "position": bed.bp_position,
                "effect_allele": np.strings.upper(bed.allele_1),
                "other_allele": np.strings.upper(bed.allele_2),
            }
        )

    def counts(self, columns: Array, people: slice = slice(None)) -> Array:
        return self.bed.read((people, np.asarray(columns)), "float64", "C", num_threads=1)

    def correlations(self, columns: Array) -> Array:
        """A gap counts as its variant's mean. A constant variant has NaN.

        In a long region most pairs are unlinked, and the panel's chance correlations between them
        would outweigh the real ones. So there they fade with distance (Wen and Stephens 2010).
        """
        task = f"The correlations of {len(columns):,} variants"
        require_memory(32.0 * len(columns) ** 2, task, "Give a smaller --region.")
        step = max(1, _BLOCK // len(columns))
        blocks = [slice(i, min(i + step, self.n_people)) for i in range(0, self.n_people, step)]
        total, count = np.zeros((2, len(columns)))
        for X in (self.counts(columns, people) for people in blocks):
            total, count = total + np.nansum(X, axis=0), count + np.isfinite(X).sum(axis=0)
        gram = np.zeros((len(columns), len(columns)))
        for people in blocks:
            centred = np.nan_to_num(self.counts(columns, people) - total / np.maximum(count, 1))
            gram += centred.T @ centred
        size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.nan))
        gram /= size
        gram /= size[:, None]
        places = self.bed.bp_position[np.asarray(columns)] / _LINKED
        if np.ptp(places) > 2:  # A Normal curve keeps the matrix positive definite.
            for row, place in zip(gram, places, strict=True):
                row *= np.exp(-0.5 * (places - place) ** 2)
        return gram


def read_genotypes(path: Path, request: Request) -> Dataset:
    """New samples are read for the model's variants alone, and for the alleles that it counted."""
    if request.label or request.groups or request.offset or request.ignore or request.categories:
        raise ValueError("it has only genotypes and one trait. Name columns of a --label-file.")
    genotypes, like = Genotypes(path), request.like or Layout()
    variants = genotypes.variants
    variants = variants.set_axis(made_distinct(variants["name"].tolist()))
    names = like.feature_names or tuple(variants.index)
    if ((columns := variants.index.get_indexer(names)) < 0).any():
        raise ValueError(f"it lacks the model's variants {some(np.array(names)[columns < 0])}.")
    first, second = (variants[x].to_numpy()[columns] for x in ("effect_allele", "other_allele"))
    counted = np.array(like.alleles or first, object)
    # PLINK writes 0 for an allele that nobody in the file has.
    if (is_other := (counted != first) & (counted != second) & (first != "0")).any():
        raise ValueError(f"its alleles of {some(np.array(names)[is_other])} are not the model's.")
    require_memory(9.0 * genotypes.n_people * len(names), "reading it", "Keep fewer variants.")
    X, is_swapped = genotypes.counts(columns), (counted != first) & (counted == second)
    X[:, is_swapped] = 2 - X[:, is_swapped]
    data = Dataset(
        checked_matrix(X, path.name, request),
        ids=genotypes.bed.iid.astype(str),
        feature_names=names,
        _layout=Layout(id="IID", alleles=tuple(counted)),
    )
    if not request.wants_labels:
        return data
    trait = pd.to_numeric(genotypes.bed.pheno, errors="coerce").astype(float)
    is_status = np.isin(trait[np.isfinite(trait)], (-9, 0, 1, 2)).all()  # Then 0 is missing too.
    has_label = np.isfinite(trait) & (trait != -9) & ~(is_status & (trait == 0))
    if not (has_label.all() or (request.drop_unlabelled and has_label.any())):
        raise ValueError(
            f"its .fam has no trait for {quoted(genotypes.bed.iid[has_label.argmin()])}. Pass "
            "--label-file, or --drop-unlabelled."
        )
    rows = request.labelled_rows(has_label)
    return replace(subset(data, rows), y=whole_if_possible(trait[rows]))
