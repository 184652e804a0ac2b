"""Binding a model to its arguments, with errors that name the argument at fault."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayes_sparse.ppl.tracing import TracedModel, as_dense, not_finite


def bind(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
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
            f"{name} {value.shape}"
            for name, value in named_arguments(model, args, kwargs).items()
            if isinstance(getattr(value, "shape", None), tuple)
        )
        raise ValueError(f"The shapes in the model do not match ({shapes}): {error}") from error
    if not traced.latent:
        raise ValueError("The model has no latent site, so there is nothing to infer.")
    for name, density in traced.evaluate(traced.start).log_density.items():
        if not np.isfinite(density).all():
            _blame_an_argument(model, args, kwargs)
        if np.isnan(density).any():
            raise ValueError(
                f"The log density of site {name!r} is NaN. Look for NaN or infinity in the data "
                "that the model reads."
            )
    return traced


def require_observations(model: TracedModel) -> None:
    if not model.observed:
        raise ValueError(
            "The model has no observed site. Pass the observations (y, or x for sparse coding), "
            "and give them to numpyro.sample as obs=."
        )


def named_arguments(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments by name. One that goes to *args is named by its position."""
    names = [parameter.name for parameter in parameters(model) if _is_positional(parameter)]
    names += [f"argument {k + 1}" for k in range(len(names), len(args))]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def parameters(model: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):
        return []


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)


def _blame_an_argument(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    for name, value in named_arguments(model, args, kwargs).items():
        if problem := not_finite(as_dense(value)):
            raise ValueError(f"{name} contains {problem}. Remove or impute those entries.")
