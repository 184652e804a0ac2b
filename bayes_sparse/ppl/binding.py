"""Binding a model to its arguments, with errors that name the argument at fault."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.tracing import ModelFunction, TracedModel, as_dense, not_finite


def bind(
    model: ModelFunction, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> TracedModel:
    """Trace the model, and check that its log density is a number at the starting point."""
    try:
        with np.errstate(all="ignore"):
            traced = TracedModel(model, args, kwargs)
    except (TypeError, ValueError) as error:
        _blame_an_argument(model, args, kwargs)
        if "shapes" not in str(error) and "mismatch" not in str(error):
            raise
        shapes = ", ".join(
            f"{name} {getattr(value, 'shape', ())}"
            for name, value in named_arguments(model, args, kwargs).items()
            if isinstance(getattr(value, "shape", None), tuple)
        )
        raise ValueError(f"The shapes in the model do not match ({shapes}): {error}") from error
    if not traced.latent:
        raise ValueError("The model has no latent site, so there is nothing to infer.")
    for name, density in traced.at_start.evaluation.log_density.items():
        if not np.isfinite(density).all():
            _blame_an_argument(model, args, kwargs)
        if np.isnan(density).any():
            raise ValueError(
                f"The log density of site {name!r} is NaN. Look for NaN or infinity in the data "
                "that the model reads."
            )
    return traced


def stray_index(model: TracedModel) -> str | None:
    """Words for an index outside a sampled array, if the entry that JAX takes for it matters."""
    for step, is_stray, index, size in model.tape.stray_indices():
        sites = model.parents(step.inputs[0])
        if sites and model.depends_on({step.outputs[0]: 0.37 * is_stray}, with_deterministic=True):
            name = max(sites, key=lambda name: size in model.start[name].shape)
            return (
                f"The model looks up entry {index} of an array of {size} from site {name!r}, and "
                f"JAX would give the {'first' if index < 0 else 'last'} entry. Indices start at 0."
            )
    return None


def require_observations(model: TracedModel) -> None:
    if not model.observed:
        raise ValueError(
            "The model has no observed site. Pass the observations (y, or x for sparse coding), "
            "and give them to numpyro.sample as obs=."
        )


def named_arguments(
    model: ModelFunction, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> dict[str, Any]:
    """The arguments by name. One that goes to *args is named by its position."""
    names = [parameter.name for parameter in parameters(model) if _is_positional(parameter)]
    names += [f"argument {k + 1}" for k in range(len(names), len(args))]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def constant_arguments(model: TracedModel) -> dict[str, Array]:
    """The arguments that are dense arrays of numbers, but for the observations."""
    given = named_arguments(model.model, model.args, model.kwargs)
    arrays = {name: as_dense(x) for name, x in given.items() if not sparse.issparse(x)}
    return {
        name: np.asarray(value)
        for name, value in arrays.items()
        if getattr(getattr(value, "dtype", None), "kind", "") in tuple("biuf")
        and np.ndim(value)
        and not is_observed(value, model)
    }


def is_observed(value: object, model: TracedModel) -> bool:
    sites = model.observed.values()
    if getattr(value, "shape", None) not in (None, *(site.value.shape for site in sites)):
        return False
    array = as_dense(value)
    return hasattr(array, "dtype") and any(np.array_equal(array, site.value) for site in sites)


def parameters(model: ModelFunction) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):
        return []


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)


def _blame_an_argument(
    model: ModelFunction, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> None:
    for name, value in named_arguments(model, args, kwargs).items():
        if problem := not_finite(as_dense(value)):
            raise ValueError(f"{name} contains {problem}. Remove or impute those entries.")
