"""An answer as ArviZ data: the user's site names, named dimensions, and how it was made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.ppl.answer import Answer
from bayes_sparse.ppl.recognition.glm import RecognisedGLM
from bayes_sparse.ppl.recognition.terms import term_weights
from bayes_sparse.ppl.simulation import is_factor, simulate
from bayes_sparse.ppl.tracing import Point, TracedModel


@dataclass(frozen=True)
class Labels:
    """The name of each axis of each site, and the labels along some of those axes."""

    dims: dict[str, list[str]]
    coords: dict[str, Any]


def find_labels(
    model: TracedModel, dims: Mapping[str, Sequence[str]] | None, coords: Mapping[str, Any] | None
) -> Labels:
    """An axis is named by `dims`, by its plate, or as "feature" if it matches a table's columns."""
    sites, found = model.sites, {}
    columns = [
        np.array(value.columns, dtype=str)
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
                found[str(axes[0])] = features
        # xarray cannot hold a variable and a dimension of one name, and ArviZ stacks to "sample".
        taken = {*sites, *arviz_data.SAMPLE_DIMS, None}
        names[name] = [
            f"{name}_dim_{k}" if axis in taken else "row" if axis == "sample" else str(axis)
            for k, axis in enumerate(axes)
        ]
    for name, given in (dims or {}).items():
        if name not in sites:
            raise ValueError(f"dims names {name!r}, but the model's sites are {', '.join(sites)}.")
        axes = [given] if isinstance(given, str) else list(given)
        if len(axes) != sites[name].value.ndim:
            raise ValueError(f"dims[{name!r}] must name {sites[name].value.ndim} axes, not {axes}.")
        names[name] = [str(axis) for axis in axes]
    known = {axis for axes in names.values() for axis in axes}
    if unknown := set(coords or ()) - known:
        raise ValueError(
            f"coords names {min(unknown)!r}, but the dimensions are {', '.join(sorted(known))}. "
            "Name a dimension with a plate or with dims=."
        )
    return Labels(names, found | dict(coords or {}))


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
    data = [
        name
        for name, site in model.observed.items()
        if site.declaration or not is_factor(model, name)
    ]

    def by_chain(arrays: Point) -> Point:
        return {name: v.reshape(chains, draws, *v.shape[1:]) for name, v in arrays.items()}

    groups = {
        "posterior": answer.draws,
        "sample_stats": answer.statistics,
        "observed_data": {name: model.observed[name].value.copy() for name in data},
    }
    if posterior_predictive:
        groups["posterior_predictive"] = by_chain(
            simulate(model, latent, chains * draws, data, seed)
        )
    if log_likelihood:
        pointwise = model.log_likelihood(latent)
        groups["log_likelihood"] = by_chain({name: pointwise[name] for name in data or pointwise})
    return arviz_data.build(groups, labels.dims, labels.coords, _attrs(answer) | dict(attrs or {}))


def _attrs(answer: Answer) -> dict[str, Any]:
    """Only strings, numbers and arrays, since NetCDF stores nothing else."""
    attrs: dict[str, Any] = {
        "inference_method": answer.method,
        "converged": int(answer.converged),
        "draws_are": answer.description,
    }
    optional = {
        "hyperparameters": answer.hyperparameters,
        "doubts": " ".join(answer.doubts),
        "log_evidence": answer.log_evidence,
    }
    attrs |= {name: value for name, value in optional.items() if value}
    if "change" in answer.history:
        attrs["change_per_iteration"] = answer.history["change"]
    if "bound" in answer.history:
        attrs["bound_per_iteration"] = answer.history["bound"]
    if isinstance(glm := answer.recognition, RecognisedGLM):
        term = glm.roles.terms[int(np.argmax(glm.sizes))]
        some = {name: values[:200] for name, values in answer.flat.items()}
        site = glm.weight_site(term, term_weights(glm.model, term, some), some)
        attrs["weights_site"] = site or term.site
        if term.indicator:
            attrs["indicator_site"] = term.indicator
    return attrs
