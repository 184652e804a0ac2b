"""Parquet files, through pandas and pyarrow."""

from dataclasses import replace
from itertools import chain
from typing import IO

from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.io import limits
from bayes_sparse.io.grid import BYTES_PER_CELL, Grid, build_grid
from bayes_sparse.io.readers.excel import cell_text

MAGIC = b"PAR1"


def read_parquet(stream: IO[bytes]) -> Grid:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise ValueError(
            "it is a Parquet file, which needs pyarrow: pip install 'bayes-sparse[parquet]'."
        ) from None
    try:
        shape = parquet.read_metadata(stream)
        limits.require_reading_memory(BYTES_PER_CELL * shape.num_rows * shape.num_columns)
        stored = parquet.read_table(stream)
        table = stored.to_pandas() if stored.schema.pandas_metadata else as_pandas(stored)
    except (ArrowException, OSError) as error:
        raise ValueError(f"it is truncated or damaged ({error}). Copy it again.") from error
    if any(table.index.names) or table.index.dtype.kind != "i":
        table = table.reset_index(allow_duplicates=True)
    values = table.astype(object).where(table.notna(), None).itertuples(index=False)
    rows = (list(map(cell_text, row)) for row in chain([table.columns], values))
    if (grid := build_grid(enumerate(rows, 1))) is None:
        raise ValueError("it has no values.")
    # Arrow restores only the categories of text, but pandas has noted the others.
    noted = (stored.schema.pandas_metadata or {}).get("columns", ())
    coded = {column["name"] for column in noted if column["pandas_type"] == "categorical"}
    categories = {
        cell_text(name): list(map(cell_text, column.astype("category").cat.categories))
        for name, column in table.items()
        if column.dtype == "category" or str(name) in coded
    }
    return replace(grid, categories=categories)
