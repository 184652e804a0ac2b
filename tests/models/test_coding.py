import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision

OPTIONS = {"alpha": 2.0, "beta": 0.5, "noise_scale": 0.3}
RNG = np.random.default_rng(0)
DICTIONARIES, X, CODES = (RNG.normal(size=shape) for shape in [(2, 5, 3), (4, 3), (4, 5)])
RATES, LABELS = RNG.gamma(2, size=(2, 5)), np.array([1, 0, 1, 1])


def expected_log_density(c, rows):
    return (
        stats.gamma.logpdf(RATES[c], 2.0, scale=1 / 0.5).sum()
        + stats.laplace.logpdf(CODES[rows], scale=1 / RATES[c]).sum()
        + stats.norm.logpdf(X[rows], CODES[rows] @ DICTIONARIES[c], 0.3).sum()
    )


def test_the_densities_are_those_documented():
    with double_precision():
        one, _ = log_density(
            bs.models.gamma_laplace_coding,
            (DICTIONARIES[0], X),
            OPTIONS,
            {"rate": RATES[0], "codes": CODES},
        )
        by_class, _ = log_density(
            bs.models.supervised_sparse_coding,
            (DICTIONARIES, LABELS, X),
            OPTIONS,
            {"rate": RATES, "codes": CODES},
        )
    assert float(one) == pytest.approx(expected_log_density(0, slice(None)), rel=1e-12)
    expected = sum(expected_log_density(c, np.flatnonzero(c == LABELS)) for c in (0, 1))
    assert float(by_class) == pytest.approx(expected, rel=1e-12)


def test_simulation_has_the_named_sites_and_takes_hyperpriors():
    model = handlers.seed(bs.models.gamma_laplace_coding, 0)
    options = {**OPTIONS, "noise_scale": dist.HalfNormal(1.0)}
    trace = handlers.trace(model).get_trace(DICTIONARIES[0], n_signals=7, **options)
    shapes = {name: site["value"].shape for name, site in trace.items() if site["type"] == "sample"}
    assert shapes == {"noise_scale": (), "rate": (5,), "codes": (7, 5), "x": (7, 3)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": X * np.nan}, "x contains NaN"),
        ({"x": X.T}, "x has shape"),
        ({"dictionaries": DICTIONARIES[0]}, "dictionaries must have shape"),
        ({"labels": LABELS + 1}, "labels must be integers from 0 to 1"),
        ({"alpha": -1.0}, "alpha must be positive"),
    ],
)
def test_bad_input_is_named(change, cause):
    arguments = {"dictionaries": DICTIONARIES, "labels": LABELS, "x": X, **OPTIONS, **change}
    with pytest.raises(ValueError, match=cause):
        handlers.seed(bs.models.supervised_sparse_coding, 0)(**arguments)
