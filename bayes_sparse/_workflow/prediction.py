"""Posterior predictive draws for new rows."""

import json
import weakref
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._workflow.options import check_options
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, posterior_of
from bayes_sparse.models.component import Component
from bayes_sparse.ppl.binding import bind, named_arguments, parameters
from bayes_sparse.ppl.simulation import is_factor, simulate
from bayes_sparse.ppl.tracing import TracedModel, as_dense

# Settings that cannot be written into the data's attributes, by the id of the data.
_objects: dict[int, dict[str, Any]] = {}


def predict(
    model: Callable[..., Any], idata: ArviZData, /, *args: Any, seed: int = 0, **kwargs: Any
) -> dict[str, Array]:
    """Simulate `model(*args, **kwargs)` once for each posterior draw in `idata`.

    Returns the observed and deterministic sites by name, each of shape (draws, ...). Pass the new
    rows and any other array that the model needs. Numbers, priors and likelihoods that were given
    to `infer` are used again unless you pass others, and the observations may be left out.
    """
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
    with double_precision():
        traced = bind(model, args, kwargs)
        _check_columns(given, record.get("columns", {}))
        known = {name: draws[name] for name in traced.latent if name in draws}
        data = [name for name in traced.observed if not is_factor(traced, name)]
        data += [name for name in traced.latent if name not in draws]
        _check_sites(traced, draws, data, record.get("observed"))
        n = len(next(iter(draws.values())))
        return simulate(traced, known, n, [*data, *traced.deterministic], seed)


def remember_settings(data: ArviZData, model: TracedModel) -> None:
    """Record how the model was called, so that `predict` runs the same model."""
    record: dict[str, Any] = {"settings": {}, "observations": [], "needed": [], "columns": {}}
    objects = {}
    for name, value in named_arguments(model.model, model.args, model.kwargs).items():
        if value is None or isinstance(value, str | bool | int | float):
            record["settings"][name] = value
        elif isinstance(value, Number) or getattr(value, "shape", None) == ():
            record["settings"][name] = np.asarray(value).item()
        elif _is_observed(value, model):
            record["observations"].append(name)
        else:
            record["needed"].append(name)
            if hasattr(value, "columns"):
                record["columns"][name] = list(map(str, value.columns))
            if isinstance(value, Component | Distribution) or callable(value):
                objects[name] = value
    record["observed"] = list(model.observed)
    data.posterior.attrs["model_call"] = json.dumps(record)
    if objects:
        _objects[id(data)] = objects
        weakref.finalize(data, _objects.pop, id(data), None)


def _is_observed(value: Any, model: TracedModel) -> bool:
    if getattr(value, "shape", None) not in (
        None,
        *(s.value.shape for s in model.observed.values()),
    ):
        return False
    value = as_dense(value)
    return hasattr(value, "dtype") and any(
        np.array_equal(value, site.value) for site in model.observed.values()
    )


def _check_columns(given: dict[str, Any], fitted: dict[str, list[str]]) -> None:
    for name, columns in fitted.items():
        new = [str(column) for column in getattr(given.get(name), "columns", columns)]
        shared = set(new) & set(columns)
        if [c for c in new if c in shared] != [c for c in columns if c in shared]:
            raise ValueError(f"The columns of {name} are not in the order that infer was given.")


def _check_sites(
    model: TracedModel, draws: dict[str, Array], data: list[str], observed: list[str] | None
) -> None:
    for name, site in model.latent.items():
        if name in draws and draws[name].shape[1:] != site.value.shape:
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
    if not data:
        raise ValueError("The model has no observed site that can be simulated.")
