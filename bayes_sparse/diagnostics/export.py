"""An answer as ArviZ data: the user's site names, named dimensions, and how it was made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.ppl import simulation
from bayes_sparse.ppl.answer import Answer
from bayes_sparse.ppl.binding import constant_arguments
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.effects import effects
from bayes_sparse.ppl.simulation import covariates, simulate
from bayes_sparse.ppl.tracing import Point, TracedModel


@dataclass(frozen=True)
class Labels:
    """The name of each axis of each site, and the labels along some of those axes."""

    dims: dict[str, list[str]]
    coords: dict[str, Any]


def as_labels(index: Any) -> Array:
    """The levels of a MultiIndex are joined, since NetCDF stores no tuples."""
    if isinstance(index, pd.MultiIndex):
        return np.array([", ".join(map(str, levels)) for levels in index])
    return np.asarray(index)


def find_labels(
    model: TracedModel, dims: Mapping[str, Sequence[str]] | None, coords: Mapping[str, Any] | None
) -> Labels:
    """An axis is named by `dims`, by its plate, or as "feature" if it matches a table's columns."""
    sites, named = model.sites, {}
    columns = [
        as_labels(value.columns).astype(str)
        for value in (*model.args, *model.kwargs.values())
        if hasattr(value, "columns")
    ]
    features = columns[0] if len(columns) == 1 and len(set(columns[0])) == len(columns[0]) else ()
    plates: dict[int, set[str]] = {}
    for site in sites.values():
        for plate, size in zip(site.plates, site.value.shape, strict=True):
            if plate:
                plates.setdefault(size, set()).add(plate)
    names = {}
    for name, site in sites.items():
        axes = list(site.plates)
        if axes == [None] and len(plates.get(len(site.value), ())) == 1 and site.family is None:
            axes = [*plates[len(site.value)]]
        if len(axes) == 1 and len(site.value) == len(features) and name not in model.observed:
            axes = [axes[0] or "feature"]
            if not any(axes[0] in other.plates for other in model.observed.values()):
                named[str(axes[0])] = features
        # xarray cannot hold a variable and a dimension of one name, and ArviZ stacks to "sample".
        taken = {*sites, *arviz_data.SAMPLE_DIMS, None}
        names[name] = [
            f"{name}_dim_{k}" if axis in taken else "row" if axis == "sample" else str(axis)
            for k, axis in enumerate(axes)
        ]
    shapes = {name: x.shape for name, x in constant_arguments(model).items() if name not in sites}
    shapes |= {name: site.value.shape for name, site in sites.items()}
    for name, given in (dims or {}).items():
        if name not in shapes:
            raise ValueError(f"dims names {name!r}, but the model's sites are {', '.join(sites)}.")
        axes = [given] if isinstance(given, str) else list(given)
        if len(axes) != len(shapes[name]):
            raise ValueError(f"dims[{name!r}] must name {len(shapes[name])} axes, not {axes}.")
        names[name] = [str(axis) for axis in axes]
    by_size: dict[int, set[str]] = {}
    for name, site in (model.latent | model.observed).items():
        for axis, size in zip(names[name], site.value.shape, strict=True):
            if name in model.observed or not axis.startswith(f"{name}_dim_"):
                by_size.setdefault(size, set()).add(axis)
    for name in shapes.keys() - names.keys():  # An argument's axis is that of a site of its length.
        only = [
            min(x) if len(x := by_size.get(size, set())) == 1 else None for size in shapes[name]
        ]
        names[name] = [
            x if x and only.count(x) == 1 else f"{name}_dim_{k}" for k, x in enumerate(only)
        ]
    known = {axis for axes in names.values() for axis in axes}
    if unknown := set(coords or ()) - known:
        raise ValueError(
            f"coords names {min(unknown)!r}, but the dimensions are {', '.join(sorted(known))}. "
            "Name a dimension with a plate or with dims=."
        )
    return Labels(names, named | dict(coords or {}))


def to_arviz(
    model: TracedModel,
    answer: Answer,
    labels: Labels,
    *,
    posterior_predictive: bool = False,
    log_likelihood: bool = False,
    seed: int = 0,
    attrs: Mapping[str, Any] | None = None,
) -> arviz_data.ArviZData:
    flat = answer.flat
    latent = {name: flat[name] for name in model.latent}
    chains, draws = next(iter(answer.draws.values())).shape[:2]
    data = [name for name, site in model.observed.items() if site.declaration or not site.is_factor]

    def by_chain(arrays: Point) -> Point:
        return {name: v.reshape(chains, draws, *v.shape[1:]) for name, v in arrays.items()}

    groups = {"posterior": answer.draws, "sample_stats": answer.statistics}
    if posterior_predictive:
        # Each site is drawn given the observed values of any others that it depends on.
        given, drawn = covariates(model, data), Point()
        for k, sites in enumerate([[x for x in data if x not in given], *([x] for x in given)]):
            drawn |= simulate(model, latent, chains * draws, sites, seed + k)
        groups["posterior_predictive"] = by_chain(drawn)
    if log_likelihood:
        terms = simulation.log_likelihood(model, latent)
        groups["log_likelihood"] = by_chain(by_observation(model, terms))
    return with_data(model, groups, labels, _attrs(answer) | dict(attrs or {}))


def with_data(
    model: TracedModel,
    groups: Mapping[str, Point],
    labels: Labels,
    attrs: Mapping[str, object],
    constants: str = "constant_data",
) -> arviz_data.ArviZData:
    """The groups of draws, beside the observations and the model's other arrays."""
    sites = model.observed.items() if constants == "constant_data" else ()
    observed = {name: x.value.copy() for name, x in sites if x.declaration or not x.is_factor}
    given = {name: value.copy() for name, value in constant_arguments(model).items()}
    # An argument may share its name with a site or a dimension, which xarray cannot hold.
    given = {
        f"{name}_data" if name in model.sites or name in _axes(labels) else name: x
        for name, x in given.items()
    }
    groups = {**groups, "observed_data": observed, constants: given}
    return arviz_data.build(groups, labels.dims, labels.coords, attrs)


def _axes(labels: Labels) -> set[str]:
    return {axis for axes in labels.dims.values() for axis in axes}


def by_observation(model: TracedModel, terms: Point) -> Point:
    """A factor that is 0 wherever a masked site is not, as in censoring, completes that site."""
    for factor in [name for name, site in model.observed.items() if site.is_factor]:
        for name in terms:
            if (
                isinstance(model.observed[name].family, dist.MaskedDistribution)
                and not model.observed[name].is_factor
                and terms[name].shape == terms[factor].shape
                and not np.any(terms[name].any(axis=0) & terms[factor].any(axis=0))
            ):
                terms[name] = terms[name] + terms.pop(factor)
                break
    return terms


def _attrs(answer: Answer) -> dict[str, Any]:
    """Only strings, numbers and arrays, since NetCDF stores nothing else."""
    attrs: dict[str, Any] = {
        "inference_method": answer.method,
        "converged": int(answer.convergence.converged),
        "draws_are": answer.description,
    }
    optional = {
        "hyperparameters": answer.hyperparameters,
        "doubts": " ".join(map(str, answer.doubts)),
        "log_evidence": answer.log_evidence,
    }
    attrs |= {name: value for name, value in optional.items() if value}
    if "change" in answer.convergence.history:
        attrs["change_per_iteration"] = answer.convergence.history["change"]
    if "bound" in answer.convergence.history:
        attrs["bound_per_iteration"] = answer.convergence.history["bound"]
    if answer.recognition and not isinstance(answer.recognition, RecognisedCoding):
        effect = max(effects(answer.recognition.reading), key=lambda each: len(each.switches))
        attrs["weights_site"] = effect.named or effect.site
        if effect.indicator:
            attrs["indicator_site"] = effect.indicator
    return attrs | answer.convergence.figures
