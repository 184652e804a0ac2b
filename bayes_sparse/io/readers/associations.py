"""Tables with a row for each variant, as PLINK 2, REGENIE and the GWAS Catalog write them."""

import io
import lzma
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_sparse.features.missing import are_missing
from bayes_sparse.io import text
from bayes_sparse.io.dataset import Request, quoted, some
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.names import NameIndex
from bayes_sparse.io.readers.cells import numbers_in
from bayes_sparse.io.readers.columns import TableColumns
from bayes_sparse.io.readers.frame import find_frame
from bayes_sparse.io.readers.plink import chromosome_names

# The headings of each role, the clearest first.
_TEXTS = {
    "name": (
        "rsid",
        "snp",
        "variant",
        "variant_id",
        "id",
        "markername",
        "rsids",
        "feature",
        "name",
    ),
    "second_name": ("variant_id",),  # It stands in where the first is missing.
    "chromosome": ("chromosome", "chr", "chrom", "#chrom", "#chr"),
    "effect_allele": ("effect_allele", "a1", "allele1", "ea", "alt"),
    "other_allele": ("other_allele", "a2", "allele0", "allele2", "omitted", "nea", "ref"),
    "alt": ("alt",),  # PLINK 2 counts either of REF and ALT, and repeats that one as A1.
    "test": ("test",),  # Covariates have rows too.
}
_NUMBERS = {
    "z": ("z", "zscore", "z_score", "z-score", "z_stat", "t_stat"),
    "effect": ("beta", "b", "effect"),
    "ratio": ("odds_ratio", "or", "hazard_ratio"),
    "error": ("se", "stderr", "standard_error", "sebeta", "log(or)_se"),
    "position": ("base_pair_location", "bp", "pos", "genpos", "position"),
    "n": ("n", "obs_ct"),
}
_GAPS = ("#NA", ".", "?")  # Beside those that pandas knows.
LARGE = 2**20  # Bytes. So large a file was written by a program, and pandas reads it directly.
_CHUNK, _TOP = 200_000, 1000  # Rows.


def in_chunks(request: Request, weights: str | None) -> pd.DataFrame | None:
    """Only the columns that are needed, from a large text file. None for any other file."""
    path = Path(request.source)
    if not path.is_file() or path.stat().st_size < LARGE:
        return None
    with path.open("rb") as stream:
        module = text.decompressor(stream.read(8)) or io
    try:
        with module.open(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            header = next((line for line in islice(stream, _TOP) if line[:2] != "##"), "")
            mark = next((mark for mark in "\t," if mark in header), None)
            names = [name.strip('"\n ') for name in header.split(mark)]
            if (
                NameIndex(names).find_any((*_NUMBERS["z"], *_NUMBERS["error"], request.label))
                is None
            ):
                return None
            places = _places(names, request, weights)
            kinds = {j: str if role in _TEXTS else float for role, j in places.items()}
            options = {
                "usecols": list(kinds),
                "dtype": kinds,
                "na_values": _GAPS,
                "chunksize": _CHUNK,
            }
            chunks = pd.read_csv(stream, sep=mark or r"\s+", header=None, **options)
            return pd.concat(
                [_variants({role: x[j] for role, j in places.items()}) for x in chunks],
                ignore_index=True,
            )
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"it is truncated or damaged ({error}). Copy it again.") from error


def in_grid(grid: Grid, request: Request, weights: str | None) -> pd.DataFrame:
    """`request.label` names the z-scores, and `request.id` the variants."""
    is_remark = np.strings.startswith(grid.cells[:, 0], "##")
    frame = find_frame(grid.take_rows(~is_remark), request)
    columns = TableColumns(frame, request)
    places = _places(frame.names, request, weights, columns.label, columns.id)
    if "name" not in places:
        ids = [j for j in columns.identifiers() if columns.is_text(j) and j not in places.values()]
        places |= {"name": ids[0]} if ids else {}

    def column(role: str, j: int) -> pd.Series:
        if role in _TEXTS:
            return pd.Series(columns.cells(j), dtype=object).mask(are_missing)
        return pd.Series(numbers_in(frame, [j], [""], replace(request, allow_missing=True))[:, 0])

    return _variants({role: column(role, j) for role, j in places.items()}).reset_index(drop=True)


def _places(
    names: Sequence[str],
    request: Request,
    weights: str | None,
    z: int | None = None,
    id: int | None = None,
) -> dict[str, int]:
    index = NameIndex(names)
    places = {role: index.find_any(headings) for role, headings in (_TEXTS | _NUMBERS).items()}
    asked = {"z": (z, request.label, "--z"), "name": (id, request.id, "--id")}
    for role, (j, name, flag) in (
        asked | {"prior_weights": (None, weights, "--prior-weights")}
    ).items():
        if name is not None:
            places[role] = index.require(name, flag, "column") if j is None else j
    known = {role: j for role, j in places.items() if j is not None} if len(names) > 1 else {"z": 0}
    effect = next((role for role in ("effect", "ratio") if role in known), None)
    if "z" not in known and not (effect and "error" in known):
        raise ValueError(f"name the column of z-scores with --z. It has {some(names)}.")
    source = ["z"] if "z" in known else [str(effect), "error"]
    over = " over ".join(quoted(names[known[role]]) for role in source)
    request.note(f"The z-scores are {'the log of ' * ('ratio' in source)}{over}.")
    unused = {"z", "effect", "ratio", "error"} - set(source)
    return {role: j for role, j in known.items() if role not in unused}


def _variants(columns: dict[str, pd.Series]) -> pd.DataFrame:
    """With z, and whichever it has of the name, place, alleles, n and prior weight."""
    table = pd.DataFrame(columns)
    if "test" in table and (table["test"] == "ADD").any():
        table = table[table["test"] == "ADD"].copy()
    if "z" not in table:
        with np.errstate(all="ignore"):
            effect = table["effect"] if "effect" in table else np.log(table["ratio"])
        table["z"] = effect / table["error"].where(table["error"] > 0)
    if "second_name" in table:
        table["name"] = table["name"].fillna(table["second_name"])
    if "chromosome" in table:
        table["chromosome"] = chromosome_names(table["chromosome"])
    for role in table.columns.intersection(["effect_allele", "other_allele", "alt"]):
        table[role] = table[role].str.upper()
    if {"alt", "other_allele"} <= set(table):
        is_same = table["other_allele"] == table["effect_allele"]
        table["other_allele"] = table["other_allele"].mask(is_same, table["alt"])
    return table.drop(
        columns=["test", "effect", "ratio", "error", "second_name", "alt"], errors="ignore"
    )
