"""The one place that knows how ArviZ 0.23 and ArviZ 1.x differ.

Groups are built as plain xarray datasets, which both accept. Only the container changes.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from bayes_sparse._runtime import __version__
from bayes_sparse._runtime.arrays import Array

ArviZData: TypeAlias = Any  # An arviz.InferenceData, or an xarray.DataTree under ArviZ 1.x.
SAMPLE_DIMS = ("chain", "draw")
_RENAMED = "renamed_sites"


def build(
    groups: Mapping[str, Mapping[str, Array]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
    attrs: Mapping[str, Any],
) -> ArviZData:
    """Arrays lead with (chain, draw), except in groups of data. `dims` names the other axes."""
    attrs = {"inference_library": "bayes_sparse", "inference_library_version": __version__, **attrs}
    datasets = {
        group: _dataset(arrays, () if group.endswith("_data") else SAMPLE_DIMS, dims, coords)
        for group, arrays in groups.items()
        if arrays
    }
    next(iter(datasets.values())).attrs = attrs
    if (container := _inference_data()) is None:
        datasets = {group: _without_slashes(dataset) for group, dataset in datasets.items()}
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **datasets})
    data = container(attrs=attrs, **datasets)
    if any("/" in str(name) for dataset in datasets.values() for name in dataset.variables):
        data.to_netcdf = partial(_to_netcdf, data)
    return data


def _to_netcdf(data: ArviZData, *args: Any, **kwargs: Any) -> Any:
    """NetCDF takes a "/" for a path too, so the file has the names that a DataTree would."""
    groups = {group: _without_slashes(data[group]) for group in data.groups()}
    return type(data)(attrs=data.attrs, **groups).to_netcdf(*args, **kwargs)


def posterior_of(data: ArviZData) -> xr.Dataset:
    if not hasattr(data, "posterior"):
        raise ValueError(f"Expected the ArviZ data that infer returns, not {type(data).__name__}.")
    group = data.posterior
    dataset = group if isinstance(group, xr.Dataset) else group.to_dataset()
    renamed = json.loads(dataset.attrs.get(_RENAMED, "{}"))
    present = {new: old for new, old in renamed.items() if new in dataset.variables}
    return dataset.rename(present) if present else dataset


def _without_slashes(dataset: xr.Dataset) -> xr.Dataset:
    """A DataTree would take the "/" of `handlers.scope` for a path, so it becomes a dot."""
    names = {
        str(name): str(name).replace("/", ".") for name in dataset.variables if "/" in str(name)
    }
    if not names:
        return dataset
    return dataset.rename(names).assign_attrs(
        {_RENAMED: json.dumps({v: k for k, v in names.items()})}
    )


def draws_of(data: ArviZData) -> dict[str, Array]:
    """The posterior's arrays, each of shape (chain, draw, ...)."""
    return {
        str(name): values.transpose(*SAMPLE_DIMS, ...).to_numpy()
        for name, values in posterior_of(data).data_vars.items()
    }


def entry_labels(data: ArviZData, site: str) -> list[str]:
    """The coordinates of each entry of a site, flattened. A scalar has one empty label."""
    values = posterior_of(data)[site]
    axes = [values[dim].to_numpy() for dim in values.dims if dim not in SAMPLE_DIMS]
    return [
        ", ".join(str(axis[k]) for axis, k in zip(axes, index, strict=True))
        for index in np.ndindex(*map(len, axes))
    ]


@cache
def _inference_data() -> type | None:
    """ArviZ 0.23's container, or None under 1.x."""
    if not version("arviz").startswith("0."):
        return None
    with warnings.catch_warnings():  # It announces its successor, to a user who did not import it.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz
    return arviz.InferenceData


def _dataset(
    arrays: Mapping[str, Array],
    leading: tuple[str, ...],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> xr.Dataset:
    variables, sizes = {}, dict[str, int]()
    for name, values in arrays.items():
        rank = values.ndim - len(leading)
        own = [
            *dims.get(name, ()),
            *(f"{name}_dim_{k}" for k in range(len(dims.get(name, ())), rank)),
        ]
        axes = (*leading, *own[:rank])
        values = values if values.flags.writeable else values.copy()
        variables[name] = xr.Variable(axes, values, fastpath=True)
        sizes |= zip(axes, values.shape, strict=True)
    for dim in sizes.keys() & coords.keys():
        if len(coords[dim]) != sizes[dim]:
            raise ValueError(
                f"coords[{dim!r}] has {len(coords[dim])} labels, but that dimension has "
                f"{sizes[dim]} entries."
            )
    labels = {dim: np.asarray(coords.get(dim, np.arange(n))) for dim, n in sizes.items()}
    # Given plain arrays, xarray imports Dask to inspect them, which is half of a first `infer`.
    indexes = {
        dim: pd.Index(x, object if x.dtype.kind in "UO" else None) for dim, x in labels.items()
    }
    return xr.Dataset(variables, {dim: (dim, index) for dim, index in indexes.items()})
