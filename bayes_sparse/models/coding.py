"""NumPyro models of sparse coding (Xu, Ding and Sun 2014, equations 8 to 11)."""

from numbers import Integral
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.core import Tracer
from jax.typing import ArrayLike

Setting: TypeAlias = ArrayLike | dist.Distribution


def gamma_laplace_coding(
    dictionary: Setting | None,
    x: ArrayLike | None = None,
    *,
    alpha: Setting,
    beta: Setting,
    noise_scale: Setting,
    n_signals: int | None = None,
    n_atoms: int | None = None,
) -> None:
    """Signals that share a dictionary, and a Laplace rate for each of its atoms.

        rate[j]     ~ Gamma(shape alpha, rate beta)
        codes[i, j] ~ Laplace, with density rate[j] / 2 · exp(−rate[j] · |s|)
        x[i]        ~ Normal(codes[i] @ dictionary, standard deviation noise_scale)

    `dictionary` is (n_atoms, n_features) and `x` is (n_signals, n_features), with NaN where an
    entry is missing. With `x=None`, `n_signals` signals (by default one) are simulated.

    Each of `dictionary`, `alpha`, `beta` and `noise_scale` may be a NumPyro distribution, which
    becomes a site of that name. `dictionary=None` means `n_atoms` atoms with Normal entries and a
    length near 1.
    """
    dictionary = _atoms("dictionary", dictionary, {}, n_atoms, x)
    if n_signals is None:
        n_signals = 1 if x is None or np.ndim(x) == 0 else np.shape(x)[0]
    _check_signals(x, n_signals, dictionary.shape[1])
    alpha, beta, noise_scale = _hyperparameters(alpha=alpha, beta=beta, noise_scale=noise_scale)
    rate = numpyro.sample("rate", dist.Gamma(alpha, beta).expand([len(dictionary)]).to_event(1))
    laplace = dist.Laplace(0.0, 1 / rate).expand([n_signals, len(dictionary)])
    codes = numpyro.sample("codes", laplace.to_event(2))
    _observe(codes @ dictionary, noise_scale, x)


def supervised_sparse_coding(
    dictionaries: Setting | None,
    labels: ArrayLike,
    x: ArrayLike | None = None,
    *,
    alpha: Setting,
    beta: Setting,
    noise_scale: Setting,
    n_atoms: int | None = None,
) -> None:
    """Gamma–Laplace coding in which each class has its own dictionary and its own rates.

        rate[c, j]  ~ Gamma(shape alpha, rate beta)
        codes[i, j] ~ Laplace with rate rate[labels[i], j]
        x[i]        ~ Normal(codes[i] @ dictionaries[labels[i]], standard deviation noise_scale)

    `dictionaries` is (n_classes, n_atoms, n_features), and `labels` are integers from 0 to
    n_classes − 1, one for each signal. The rest is as in `gamma_laplace_coding`.
    """
    _check_array("labels", labels, ("n_signals",))
    seen = 0 if isinstance(labels, Tracer) else len(np.unique(labels))
    dictionaries = _atoms("dictionaries", dictionaries, {"n_classes": seen}, n_atoms, x)
    n_classes, n_atoms, n_features = dictionaries.shape
    if not isinstance(labels, Tracer) and not np.isin(labels, np.arange(n_classes)).all():
        raise ValueError(f"labels must be integers from 0 to {n_classes - 1}, one per dictionary.")
    labels = jnp.asarray(labels).astype(int)
    _check_signals(x, len(labels), n_features)
    alpha, beta, noise_scale = _hyperparameters(alpha=alpha, beta=beta, noise_scale=noise_scale)
    rate = numpyro.sample("rate", dist.Gamma(alpha, beta).expand([n_classes, n_atoms]).to_event(2))
    codes = numpyro.sample("codes", dist.Laplace(0.0, 1 / rate[labels]).to_event(2))
    _observe(jnp.einsum("ij,ijf->if", codes, dictionaries[labels]), noise_scale, x)


def _atoms(
    name: str,
    given: Setting | None,
    leading: dict[str, int],
    n_atoms: int | None,
    x: ArrayLike | None,
) -> jax.Array:
    """The dictionaries as they were given, or as a site if they were left open."""
    shape = () if x is None else np.shape(x)
    if given is None:
        given = dist.Normal(0.0, shape[-1] ** -0.5 if shape else 1.0)
    if isinstance(given, dist.Distribution):
        if not given.shape():
            if not isinstance(n_atoms, Integral) or n_atoms < 1 or len(shape) != 2:
                raise ValueError(
                    f"To learn the {name}, pass a positive n_atoms and signals x of shape "
                    "(n_signals, n_features), or a distribution that has the full shape."
                )
            given = given.expand([*leading.values(), n_atoms, shape[1]])
        given = numpyro.sample(name, given.to_event())
    _check_array(name, given, (*leading, "n_atoms", "n_features"))
    if n_atoms not in (None, np.shape(given)[-2]):
        raise ValueError(f"n_atoms is {n_atoms}, but {name} has shape {np.shape(given)}.")
    return jnp.asarray(given)


def _observe(mean: jax.Array, noise_scale: ArrayLike, x: ArrayLike | None) -> None:
    normal = dist.Normal(mean, noise_scale)
    if x is not None and not isinstance(x, Tracer) and np.isnan(x := np.asarray(x)).any():
        normal = normal.mask(~np.isnan(x))
    with numpyro.plate("signal", len(mean)):
        numpyro.sample("x", normal.to_event(1), obs=None if x is None else jnp.asarray(x))


def _hyperparameters(**given: Setting) -> list[ArrayLike]:
    values = []
    for name, value in given.items():
        if isinstance(value, dist.Distribution):
            value = numpyro.sample(name, value)
        elif not isinstance(value, Tracer) and not np.all(
            np.isfinite(value) & np.greater(value, 0)
        ):
            raise ValueError(f"{name} must be positive and finite, not {value!r}.")
        values.append(value)
    return values


def _check_signals(x: ArrayLike | None, n_signals: int, n_features: int) -> None:
    if x is None:
        return
    if not isinstance(x, Tracer) and not np.isnan(x := np.asarray(x)).all():
        x = np.where(np.isnan(x), 0.0, x)
    _check_array("x", x, ("n_signals", "n_features"))
    if np.shape(x) != (n_signals, n_features):
        raise ValueError(
            f"x has shape {np.shape(x)}, but there are {n_signals} signals and the atoms have "
            f"{n_features} features. Signals and atoms are both rows."
        )


def _check_array(name: str, values: ArrayLike, axes: tuple[str, ...]) -> None:
    if np.ndim(values) != len(axes):
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), not {np.shape(values)}.")
    if not isinstance(values, Tracer) and not np.isfinite(values := np.asarray(values)).all():
        raise ValueError(f"{name} contains {'NaN' if np.isnan(values).any() else 'infinity'}.")
