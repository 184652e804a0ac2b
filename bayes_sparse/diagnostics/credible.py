"""Credible sets from the draws that `infer` returns."""

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, posterior_of
from bayes_sparse.posterior.selection import Correlations, all_sets, shared_sets


def credible_sets(idata: ArviZData, X: Matrix, *, site: str | None = None) -> list[Array]:
    """Positions of columns of X, of which each set holds an active one with probability 0.95.

    Members of a set correlate at 0.5 or more. `site` names the indicators, or weights that are
    exactly 0 when left out, where the model does not make that plain.
    """
    name = indicator_site(idata, site)
    values = draws_of(idata)[name]
    included = values.reshape(np.prod(values.shape[:2]), -1) != 0
    if np.ndim(X) != 2 or np.shape(X)[1] != included.shape[1]:
        raise ValueError(
            f"X must have a column for each of the {included.shape[1]} entries of {name!r}. Its "
            f"shape is {np.shape(X)}."
        )
    inclusion = included.mean(axis=0)
    return all_sets(inclusion, shared_sets(inclusion, Correlations(X), lambda j: included[:, j]))


def indicator_site(idata: ArviZData, site: str | None) -> str:
    draws, attrs = draws_of(idata), posterior_of(idata).attrs
    name = site or attrs.get("indicator_site")
    if name is None:
        candidates = [n for n, v in draws.items() if v.ndim > 2 and np.isin(v, (0, 1)).all()]
        name = candidates[0] if len(candidates) == 1 else None
    if name not in draws:
        raise ValueError(
            "Credible sets need a spike-and-slab prior. If the model has one, pass site= as the "
            f"name of its indicators, one of {', '.join(draws)}."
        )
    return name
