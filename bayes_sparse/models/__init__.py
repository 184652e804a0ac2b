"""What is assumed: priors, likelihoods and NumPyro models."""

from importlib import import_module
from typing import Any

from bayes_sparse.models import registry

_FUNCTIONS = {
    "gamma_laplace_coding": "coding",
    "supervised_sparse_coding": "coding",
    "gamma_laplace_glm": "glm",
    "sparse_glm": "glm",
    "spike_slab_cox": "survival",
    "spike_slab_logistic": "glm",
    "spike_slab_multinomial": "glm",
    "spike_slab_negative_binomial": "glm",
    "spike_slab_poisson": "glm",
    "spike_slab_probit": "glm",
    "spike_slab_student_t": "glm",
}
__all__ = sorted([*registry.classes(), *_FUNCTIONS])


def __getattr__(name: str) -> Any:
    if name in _FUNCTIONS:  # They load JAX.
        return getattr(import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
    if name in registry.classes():
        return registry.classes()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
