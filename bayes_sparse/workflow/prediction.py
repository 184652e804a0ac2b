"""Predictive draws from the prior, and predictions and log likelihoods of new rows."""

import json
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, posterior_of
from bayes_sparse.diagnostics.export import (
    Labels,
    as_labels,
    by_observation,
    find_labels,
    with_data,
)
from bayes_sparse.models.component import Component
from bayes_sparse.ppl import simulation
from bayes_sparse.ppl.binding import bind, is_observed, named_arguments, parameters, stray_index
from bayes_sparse.ppl.simulation import covariates, simulate
from bayes_sparse.ppl.tracing import ModelFunction, Point, TracedModel
from bayes_sparse.workflow.options import check_options

# Settings that cannot be written into the data's attributes, by the id of the data.
_objects: dict[int, dict[str, Any]] = {}


def prior_predictive(
    model: ModelFunction,
    /,
    *args: object,
    draws: int = 1000,
    seed: int = 0,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, object] | None = None,
    **kwargs: object,
) -> ArviZData:
    """What `model(*args, **kwargs)` expects before any data, as ArviZ data.

    Call it as you would `infer`. The observed sites go in the group "prior_predictive", or with no
    observations the last site does. The rest go in "prior". Factors are ignored.
    """
    check_options(seed=seed, draws=draws)
    with double_precision():
        traced = bind(model, args, kwargs)
        labels = find_labels(traced, dims, coords)
        data = [name for name, site in traced.observed.items() if not site.is_factor]
        data = data if traced.observed else list(traced.latent)[-1:]
        others = [name for name in traced.latent | traced.deterministic if name not in data]
        drawn = simulate(traced, {}, draws, others + data, seed)
    groups = {"prior": others, "prior_predictive": data}
    arrays = {group: {name: drawn[name][None] for name in names} for group, names in groups.items()}
    return with_data(traced, arrays, labels, {})


def predict(
    model: ModelFunction, idata: ArviZData, /, *args: object, seed: int = 0, **kwargs: object
) -> dict[str, Array]:
    """Simulate `model(*args, **kwargs)` once for each posterior draw in `idata`.

    Returns the observed and deterministic sites by name, each of shape (draws, ...). Pass the new
    rows and any other array that the model needs. Numbers, priors and likelihoods that were given
    to `infer` are used again unless you pass others, and the observations may be left out. If a
    plate of groups is now larger, the groups past the old ones are drawn from their prior. An
    observed site that another depends on, such as a modelled covariate, keeps the values you pass.
    """
    return _predicted(model, idata, args, kwargs, seed)[1]


def log_likelihood(
    model: ModelFunction, idata: ArviZData, /, *args: object, seed: int = 0, **kwargs: object
) -> dict[str, Array]:
    """The log density of each observation of `model(*args, **kwargs)`, under each draw in `idata`.

    Returns the observed sites and factors by name, each of shape (draws, ...). Call it as you would
    `predict`, but with the observations of the new rows. `seed` serves to draw any new groups.
    """
    with double_precision():
        traced, known, n = _with_new_rows(model, idata, args, kwargs, seed)
        if missing := [name for name in traced.latent if name not in known]:
            raise ValueError(
                f"Site {missing[0]!r} was given no observations. Pass the new rows' own."
            )
        grown = [x for x, values in known.items() if values.shape[1:] != traced.start[x].shape]
        known |= simulate(traced, known, n, grown, seed) if grown else {}
        return by_observation(traced, simulation.log_likelihood(traced, known))


def predictions(
    model: ModelFunction,
    idata: ArviZData,
    /,
    *args: object,
    seed: int = 0,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, object] | None = None,
    **kwargs: object,
) -> ArviZData:
    """`predict` as ArviZ data, in the group "predictions", with `dims` and `coords` as in `infer`.

    Dimensions keep the posterior's names and labels, and new rows take a DataFrame's index.
    """
    traced, drawn = _predicted(model, idata, args, kwargs, seed)
    posterior, sites = posterior_of(idata), traced.sites
    known = json.loads(posterior.attrs.get("model_call", "{}")).get("dims", {})
    known = {
        x: axes for x, axes in known.items() if x in sites and len(axes) == sites[x].value.ndim
    }
    labels = find_labels(traced, known | dict(dims or {}), coords)
    sizes = {
        x: n
        for name in drawn
        for x, n in zip(labels.dims[name], sites[name].value.shape, strict=True)
    }
    rows = {labels.dims[x][0] for x in drawn if x not in posterior and labels.dims[x]}
    inherited = {
        x: posterior[x].to_numpy()
        for x, n in sizes.items()
        if x not in rows and posterior.sizes.get(x) == n
    }
    for table in (*args, *kwargs.values()):
        if isinstance(table, pd.DataFrame | pd.Series):
            inherited |= {x: as_labels(table.index) for x in rows if sizes[x] == len(table)}
    chains = posterior.sizes["chain"]
    arrays = {name: values.reshape(chains, -1, *values.shape[1:]) for name, values in drawn.items()}
    labels = replace(labels, coords=inherited | labels.coords)
    return with_data(traced, {"predictions": arrays}, labels, {}, "predictions_constant_data")


def _predicted(
    model: ModelFunction,
    idata: ArviZData,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    seed: int,
) -> tuple[TracedModel, Point]:
    with double_precision():
        traced, known, n = _with_new_rows(model, idata, args, kwargs, seed)
        data = [name for name, site in traced.observed.items() if not site.is_factor]
        data += [name for name in traced.latent if name not in known]
        if not (data or traced.deterministic):
            raise ValueError("The model has no observed or deterministic site to predict.")
        given = {name: traced.observed[name].value for name in covariates(traced, data)}
        sites = [name for name in (*data, *traced.deterministic) if name not in given]
        repeated = {name: np.repeat(x[None], n, axis=0) for name, x in given.items()}
        return traced, repeated | simulate(traced, known, n, sites, seed)


def _with_new_rows(
    model: ModelFunction,
    idata: ArviZData,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    seed: int,
) -> tuple[TracedModel, Point, int]:
    """The model with these arguments, the posterior's draws of its sites, and their number."""
    check_options(seed=seed)
    draws = {name: v.reshape(-1, *v.shape[2:]) for name, v in draws_of(idata).items()}
    record = json.loads(posterior_of(idata).attrs.get("model_call", "{}"))
    settings = record.get("settings", {}) | _objects.get(id(idata), {})
    given = named_arguments(model, args, kwargs)
    for parameter in parameters(model):
        name = parameter.name
        if name in given or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in settings:
            kwargs[name] = settings[name]
        elif name in record.get("observations", ()):
            kwargs[name] = None
        elif name in record.get("needed", ()):
            raise ValueError(f"infer was given {name}, so predict needs it too. Pass {name}=.")
    traced = bind(model, args, kwargs)
    _check_columns(given, record.get("columns", {}))
    _check_sites(traced, draws, record.get("observed"))
    if problem := stray_index(traced):
        raise ValueError(f"{problem} For a new group, make the site's plate larger.")
    known = {name: draws[name] for name in traced.latent if name in draws}
    return traced, known, len(next(iter(draws.values())))


def remember_settings(data: ArviZData, model: TracedModel, labels: Labels) -> None:
    """Record how the model was called, so that `predict` runs the same model."""
    record: dict[str, Any] = {"settings": {}, "observations": [], "needed": [], "columns": {}}
    objects = {}
    for name, value in named_arguments(model.model, model.args, model.kwargs).items():
        if value is None or isinstance(value, str | bool | int | float):
            record["settings"][name] = value
        elif isinstance(value, Number) or getattr(value, "shape", None) == ():
            record["settings"][name] = np.asarray(value).item()
        elif is_observed(value, model):
            record["observations"].append(name)
        else:
            record["needed"].append(name)
            if hasattr(value, "columns"):
                record["columns"][name] = list(map(str, value.columns))
            if isinstance(value, Component | Distribution) or callable(value):
                objects[name] = value
    record["observed"] = list(model.observed)
    record["dims"] = labels.dims
    data.posterior.attrs["model_call"] = json.dumps(record)
    if objects:
        _objects[id(data)] = objects
        weakref.finalize(data, _objects.pop, id(data), None)


def _check_columns(given: dict[str, Any], fitted: dict[str, list[str]]) -> None:
    for name, columns in fitted.items():
        new = [str(column) for column in getattr(given.get(name), "columns", columns)]
        shared = set(new) & set(columns)
        if [c for c in new if c in shared] != [c for c in columns if c in shared]:
            raise ValueError(f"The columns of {name} are not in the order that infer was given.")


def _has_only_new_groups(model: TracedModel, name: str, old: tuple[int, ...]) -> bool:
    """Whether a site's shape is the old one, or longer along axes that no product runs over."""
    site = model.latent[name]
    if (new := site.value.shape) == old:
        return True
    batch = len(new) - site.family.event_dim
    if len(new) != len(old) or np.any(np.less(new, old)) or new[batch:] != old[batch:]:
        return False
    grown = {size for size, before in zip(new, old, strict=True) if size > before}
    evaluation = model.tape.outputs.evaluation
    slots = [int(x) for each in evaluation.parameters.values() for x in each.values()]
    for step in model.tape.needed(slots)[0]:
        axes = step.settings["dimension_numbers"][0][0] if step.name == "dot_general" else ()
        axes = step.settings["axes"] if step.name == "reduce_sum" else axes
        if grown & {step.input_types[0].shape[k] for k in axes} and name in model.parents(
            *step.inputs
        ):
            return False
    return True


def _check_sites(model: TracedModel, draws: dict[str, Array], observed: list[str] | None) -> None:
    for name, site in model.latent.items():
        if name in draws and not _has_only_new_groups(model, name, draws[name].shape[1:]):
            raise ValueError(
                f"Site {name!r} now has shape {site.value.shape}, but its draws have shape "
                f"{draws[name].shape[1:]}. The new rows must have the same columns as the old."
            )
        if name not in draws and observed is not None and name not in observed:
            raise ValueError(f"The posterior has no draws of site {name!r}. Is it this model's?")
    if unused := sorted(draws.keys() - model.sites.keys()):
        raise ValueError(
            f"The posterior has site {unused[0]!r}, which the model does not declare with these "
            "arguments. Pass the settings that it was solved with."
        )
