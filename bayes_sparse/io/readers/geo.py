"""The series matrix of NCBI's Gene Expression Omnibus: "!" lines, then samples in columns."""

import csv
from dataclasses import replace

from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.grid import Grid, build_grid

_BEGIN = "!series_matrix_table_begin"


def is_series_matrix(lines: list[str]) -> bool:
    first = next(line for line in lines if line.strip())
    return first.lstrip('"').startswith("!") and any(_BEGIN in line[:40] for line in lines)


def read_series_matrix(lines: list[str], request: Request) -> Grid:
    """The table, with a row added for each description of the samples that has a role."""
    table = []
    described: dict[str, tuple[int, list[str]]] = {}
    for number, line in enumerate(lines, 1):
        row = next(csv.reader([line], delimiter="\t")) or [""]
        if row[0].startswith("!Sample_characteristics"):
            # Each cell is "name: value", and samples may list theirs in different orders.
            channel = row[0].removeprefix("!Sample_characteristics").removeprefix("_ch1")
            for k, cell in enumerate(row[1:], 1):
                name, colon, value = cell.partition(":")
                name, value = (name.strip(), value) if colon else ("characteristics", cell)
                if value:
                    empty = [name + channel] + [""] * (len(row) - 1)
                    described.setdefault(name + channel, (number, empty))[1][k] = value
        elif row[0].startswith("!Sample_"):
            name = row[0].removeprefix("!Sample_")
            described[name] = (number, [name, *row[1:]])
        elif not row[0].startswith("!"):
            table.append((number, row))
    if sum(any(row) for _, row in table) < 2:
        raise ValueError("this series matrix has no values. GEO keeps them in a separate file.")
    index, like = words.NameIndex(list(described)), request.like
    roles = [request.label, request.groups, request.offset, *request.roles.values()]
    roles += [like.label, like.groups, like.offset, *(like.roles or {}).values()] if like else []
    asked = {index.find(name) for name in roles} - {None}
    if request.wants_labels and not like and index.find(request.label) is None:
        choices = [name for name, (_, row) in described.items() if 2 < len(set(row)) < len(row)]
        hint = f"--label, one of {some(choices, 20)}, or " if choices else ""
        raise ValueError(f"it is a GEO series matrix. For its labels, pass {hint}--label-file.")
    grid = build_grid(table + [row for j, row in enumerate(described.values()) if j in asked], "\t")
    assert grid is not None
    return replace(grid, has_samples_in_columns=True)
