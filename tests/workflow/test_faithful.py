"""`infer` and what follows it give what JAX and NumPyro would, in forms that once went wrong."""

import sys
import warnings

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer import log_likelihood
from numpyro.infer.util import log_density
from scipy import stats

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics.arviz_data import draws_of, posterior_of
from bayes_sparse.fitting.policy import models as policy
from bayes_sparse.inference.mcmc.scales import schemes
from bayes_sparse.ppl import mcmc, simulation
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.graph import tape
from bayes_sparse.ppl.recognition import recognise
from tests.workflow import zoo
from tests.workflow.zoo import LABELS, REALS, M, X

GROUP = np.arange(M) % 6


def flat(fit):
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in draws_of(fit).items()}


def linear(X, y=None):
    sample("y", dist.Normal(X @ zoo.normal_weights(), sample("sigma", dist.HalfNormal())), obs=y)


def test_a_covariate_that_is_also_observed_keeps_its_values():
    def model(x, y=None):
        x = sample("x", dist.Normal(sample("mu", dist.Normal()), 1), obs=x)
        sample("y", dist.Normal(sample("b", dist.Normal(0, 5)) * x, 0.3), obs=y)

    x = X[:, 0]
    fit = bs.infer(model, x, 2 * x, posterior_predictive=True, draws=250)
    found = bs.predict(model, fit, np.array([-3.0, 0, 3]))
    np.testing.assert_allclose(found["y"].mean(axis=0), [-6, 0, 6], atol=0.1)
    np.testing.assert_array_equal(found["x"][7], [-3, 0, 3])
    again = fit.posterior_predictive
    np.testing.assert_allclose(again["y"].mean(("chain", "draw")), 2 * x, atol=0.1)
    assert float(again["x"].std("draw").mean()) == pytest.approx(1, abs=0.05)


def test_single_precision_inside_the_model_is_rounded_as_jax_rounds_it():
    rng = np.random.default_rng(0)
    table = jnp.asarray(rng.integers(1990, 2020, (100_000, 2)), jnp.float32)

    def model(table):
        standard = (table - table.mean(axis=0)) / table.std(axis=0)
        deterministic("centre", sample("a", dist.Normal()) * 0 + standard.mean(axis=0))
        sample(
            "y", dist.Normal(standard[:9] @ sample("w", dist.Normal().expand([2]))), obs=REALS[:9]
        )

    with double_precision():
        assert np.abs(bind(model, (table,), {}).at_start.deterministic["centre"]).max() < 1e-3
    assert bs.explain(model, table).recognised


ODD = {
    "complex": lambda w, k: jnp.abs(w[0] + 1j * w[1]),
    "sign": lambda w, k: (-1.0) ** k,
    "bits": lambda w, k: k[0] | k[1] * 2,
    "sampled base": lambda w, k: (w[0] - 9) ** (k + 1.0),
    "truncated": lambda w, k: (3 * w).astype(int) // 2,
}


@pytest.fixture(scope="module")
def odd_fits():
    def solved(function):
        def model():
            w, k = zoo.normal_weights(), sample("k", dist.Bernoulli(0.5).expand([zoo.N]))
            deterministic("odd", function(w, k))
            sample("y", dist.Normal(X @ (k * w), 1), obs=REALS)

        return flat(bs.infer(model, method="ep", draws=40))

    return {name: solved(function) for name, function in ODD.items()}


@pytest.mark.parametrize("name", ODD)
def test_deterministic_sites_have_jaxs_values(name, odd_fits):
    draws = odd_fits[name]
    with double_precision():
        expected = jax.jit(jax.vmap(ODD[name]))(draws["w"], draws["k"])
    np.testing.assert_allclose(draws["odd"], expected, rtol=1e-9)


@pytest.mark.arviz
@pytest.mark.parametrize("options", [{"draws": 20}, {"chains": 1, "draws": 500}])
def test_the_attributes_describe_the_draws_returned(options):
    fit = bs.infer(linear, X, REALS, **options)
    tails = {"method": "tail", "prob": (0.05, 0.95)}  # ArviZ 1 has other tails by default.
    for key, how in {"ess": {"method": "bulk"}, "tail_ess": tails}.items():
        least = min(float(x.min()) for x in az.ess(fit, **how).data_vars.values())
        assert fit.posterior.attrs[key] == pytest.approx(least, rel=0.02)


@pytest.mark.parametrize("name", ["nested_means", "ordinal", "plates_and_probit_logits"])
def test_lp_is_the_functions_own_log_density(name):
    model, args, kwargs = (zoo.HIERARCHIES | zoo.SUPPORTED)[name]
    fit = bs.infer(model, *args, draws=30)
    with double_precision():
        expected = jax.jit(jax.vmap(lambda x: log_density(model, args, kwargs, x)[0]))(flat(fit))
    np.testing.assert_allclose(fit.sample_stats["lp"].to_numpy().ravel(), expected, rtol=1e-6)


def test_the_large_groups_come_with_fewer_of_the_same_draws():
    tall = np.tile(X, (80, 1)), np.tile(REALS, 80)
    plain, fit = bs.infer(linear, *tall), bs.infer(linear, *tall, log_likelihood=True)
    assert 250 <= fit.posterior.sizes["draw"] < 1000 <= plain.posterior.sizes["draw"]
    assert np.isin(fit.sample_stats["lp"], plain.sample_stats["lp"]).all()
    assert 400 <= fit.posterior.attrs["ess"] < plain.posterior.attrs["ess"] / 2
    assert bs.infer(linear, *tall, log_likelihood=True, draws=400).posterior.sizes["draw"] == 400


def inside_cond():
    def branch(scale):
        return lambda _: sample("inner", dist.Normal(0, scale * tau))

    tau = sample("tau", dist.LogNormal(0, 0.3))
    sample("y", dist.Normal(cond(tau > 1, branch(1.0), branch(1.1), None), 0.1), obs=2.0)


def inside_scan():
    def step(level, y):
        level = 0.9 * level + sample("inner", dist.Normal(0, tau))
        sample("y", dist.Normal(level, 0.1), obs=y)
        return level, None

    tau = sample("tau", dist.LogNormal(0, 0.3))
    scan(step, 0.0, np.array([2.0, 1.8, 1.0]))


@pytest.mark.parametrize("model", [inside_scan, pytest.param(inside_cond, marks=pytest.mark.slow)])
def test_a_site_inside_control_flow_is_sampled(model):
    with pytest.warns(UserWarning, match="No fast engine.*(scan that carries|applies cond)"):
        fit = bs.infer(model)
    assert flat(fit)["inner"].reshape(len(flat(fit)["tau"]), -1)[:, 0].mean() == pytest.approx(
        1.98, abs=0.05
    )
    assert np.isfinite(fit.sample_stats["lp"]).all()


def test_an_observed_series_in_a_scan_is_solved_and_predicted():
    def model(y):
        def step(before, now):
            now = sample("y", dist.Normal(w[0] * before[0] + w[1] * before[1], 1), obs=now)
            return (now, before[0]), None

        w = sample("w", dist.Normal(0, 10).expand([2]))
        scan(step, (y[1], y[0]), y[2:])

    fit = bs.infer(model, REALS, method="gibbs", posterior_predictive=True, draws=1000)
    lagged = np.column_stack([REALS[1:-1], REALS[:-2]])
    exact = np.linalg.solve(lagged.T @ lagged + np.eye(2) / 100, lagged.T @ REALS[2:])
    np.testing.assert_allclose(flat(fit)["w"].mean(axis=0), exact, atol=0.01)
    ahead = fit.posterior_predictive["y"].mean(("chain", "draw"))
    np.testing.assert_allclose(ahead, lagged @ exact, atol=0.08)


def test_a_fault_in_reading_is_a_reason_and_not_a_crash(monkeypatch):
    monkeypatch.setattr(recognise, "read", lambda *_, **__: {}["missing"])
    assert "could not be read (KeyError" in bs.explain(linear, X, REALS).reason


def test_a_search_is_not_called_a_series():
    def model():
        knot = jnp.searchsorted(np.arange(5.0), sample("shift", dist.Normal()))
        sample("y", dist.Normal(X @ zoo.normal_weights() + knot), obs=REALS)

    assert "applies searchsorted to a sampled value" in bs.explain(model).reason


def stall(monkeypatch):
    """Make the sampler's last entry, the noise, creep. Returns a list of the iterations made."""
    sample_as_usual, made = schemes.JointScheme.sample, []

    def creeping(scheme, chain, count, thin=1):
        draws, _ = sample_as_usual(scheme, chain, count, thin)
        draws[:, -2] = 1e-4 * (sum(made) + np.arange(count)) + chain.address % 97
        made.append(count * thin)
        return draws, 1e-4 * count * thin

    monkeypatch.setattr(schemes.JointScheme, "sample", creeping)
    return made


def test_a_sampler_that_stalls_gives_way_to_nuts_in_its_warm_up(monkeypatch):
    made = stall(monkeypatch)
    monkeypatch.setattr(policy, "nuts_seconds", lambda *_: 0.5)
    monkeypatch.setattr(mcmc, "sample", lambda *_, **__: 1 / 0)
    with (
        pytest.warns(UserWarning, match="NUTS should be quicker"),
        pytest.raises(ZeroDivisionError),
    ):
        bs.infer(linear, X, REALS)
    assert sum(made) < 1000


def test_a_warning_names_the_sites_that_did_not_mix(monkeypatch):
    stall(monkeypatch)
    monkeypatch.setattr("bayes_sparse.fitting.policy.regression.NAMED_BUDGET", 0.1)
    monkeypatch.setattr("bayes_sparse.inference.mcmc.scales.engine._AMPLE", 0.01)
    with pytest.warns(bs.ApproximationWarning, match="not mixed at 'sigma' "):
        assert not bs.infer(linear, X, REALS, method="gibbs").posterior.attrs["converged"]


@pytest.mark.parametrize("method", ["gibbs", "mcmc"])
def test_the_time_limit_cuts_a_fit_short_with_a_warning(method, capsys):
    limit = bs.settings(max_time=0.3, n_jobs=1, verbose=False)
    with limit, pytest.warns(bs.ApproximationWarning, match="time limit of 0.3 s"):
        fit = bs.infer(
            linear, X, REALS, method=method, draws=10_000_000 if method == "mcmc" else 10**6
        )
    assert 4 <= fit.posterior.sizes["draw"] < 10**6 and not capsys.readouterr().err
    assert "time limit" in fit.posterior.attrs["doubts"]


def test_a_mixture_with_exchangeable_components_warns():
    def model(second_mean):
        slopes = sample("slopes", dist.Normal(np.array([0.0, second_mean]), 2))
        lines = dist.Normal(X[:, :1] * slopes, 0.3)
        sample("y", dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), lines), obs=y)

    y = np.where(GROUP % 2, 2, -1) * X[:, 0] + 0.3 * X[:, 1]
    for second_mean in (0.0, 9.0):
        with warnings.catch_warnings(record=True) as caught, bs.settings(max_time=1):
            warnings.simplefilter("always")
            bs.infer(model, second_mean, method="gibbs", draws=250)
        assert any("labels can be exchanged" in str(x.message) for x in caught) == (not second_mean)


def test_a_very_overdispersed_count_is_read_and_solved():
    y = np.random.default_rng(0).negative_binomial(0.05, 0.05 / (0.05 + 300 * np.exp(X[:, 0])))

    def model():
        mean = jnp.exp(
            X[:, :2] @ sample("w", dist.Normal().expand([2])) + sample("b", dist.Normal(0, 100))
        )
        sample("y", dist.NegativeBinomial2(mean, 0.05), obs=y)

    by_ep, exact = (flat(bs.infer(model, method=m))["b"] for m in ("ep", "gibbs"))
    assert by_ep.mean() == pytest.approx(exact.mean(), abs=0.3 * exact.std())


def test_zero_inflated_counts_by_ep_are_right_or_warn():
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(0.5 * X[:, 0] - 0.5)) * (rng.random(M) > 0.5)

    def model():
        rate = jnp.exp(X @ zoo.normal_weights() + sample("b", dist.Normal(0, 3)))
        sample("y", dist.ZeroInflatedPoisson(0.5, rate), obs=y)

    with pytest.warns(bs.ApproximationWarning, match="not concave"):
        bs.infer(model, method="ep")


def by_group(look_up):
    def model(group, y=None):
        u = sample("u", dist.Normal().expand([6]))
        sample("y", dist.Normal(look_up(u, group), 0.01 if y is None else 1), obs=y)

    return model


@pytest.mark.parametrize(
    "look_up",
    [
        lambda u, g: u.at[g].get(mode="fill", fill_value=0),
        lambda u, g: jnp.where(g < 6, u[g], 0),
        lambda u, g: (g < 6) * u[g],
    ],
)
def test_an_index_outside_that_the_model_provides_for_is_accepted(look_up):
    fit = bs.infer(model := by_group(look_up), GROUP, REALS, draws=10)
    assert np.abs(bs.predict(model, fit, np.array([1, 8]))["y"][:, 1]).max() < 0.05


def test_an_index_far_below_zero_is_refused():
    fit = bs.infer(model := by_group(lambda u, g: u[g]), GROUP, REALS, draws=10)
    assert bs.predict(model, fit, np.array([-1, 0]))["y"].shape == (40, 2)
    with pytest.raises(ValueError, match="entry -99 of an array of 6"):
        bs.predict(model, fit, np.array([-99, 0]))


def test_a_model_of_factors_predicts_its_deterministic_sites():
    def model(X, y):
        mean = deterministic("mean", {"line": X @ zoo.normal_weights()})["line"]
        factor("y", jax.checkpoint(lambda z: -0.5 * (y - z) ** 2)(mean))

    fit = bs.infer(model, X, REALS, method="gibbs", draws=10)
    found = bs.predict(model, fit, X[:3], REALS[:3])
    np.testing.assert_allclose(found["mean.line"], flat(fit)["w"] @ X[:3].T)


def test_the_log_likelihood_of_new_rows_is_numpyros():
    def model(X, group, y=None, groups=6):
        u = sample("u", dist.Normal(3, 0.01).expand([groups]))
        with handlers.scale(scale=0.5):
            zoo.bernoulli(X @ zoo.normal_weights() + u[group], y)

    fit = bs.infer(model, X[:50], GROUP[:50], LABELS[:50], draws=20)
    new = X[50:], GROUP[50:], LABELS[50:]
    found = bs.log_likelihood(model, fit, *new)["y"]
    np.testing.assert_allclose(found, log_likelihood(model, flat(fit), *new)["y"], atol=1e-5)
    unseen = bs.log_likelihood(model, fit, new[0], 6 + 0 * new[1], new[2], groups=7)["y"]
    np.testing.assert_allclose(unseen, found, atol=0.08)
    with pytest.raises(ValueError, match="'y' was given no observations"):
        bs.log_likelihood(model, fit, *new[:2])


FAMILIES = {
    "normal": (dist.Normal(1, 2), stats.norm(1, 2)),
    "student": (dist.StudentT(4, 1, 2), stats.t(4, 1, 2)),
    "beta": (dist.Beta(0.5, 3), stats.beta(0.5, 3)),
    "weibull": (dist.Weibull(2, 1.5), stats.weibull_min(1.5, scale=2)),
    "poisson": (dist.Poisson(3.0), stats.poisson(3)),
    "counts": (dist.NegativeBinomial2(4.0, 2.0), stats.nbinom(2, 1 / 3)),
    "binomial": (dist.Binomial(7, 0.3), stats.binom(7, 0.3)),
    "bernoulli": (dist.Bernoulli(logits=0.0), stats.bernoulli(0.5)),
    "classes": (dist.Categorical(logits=np.log([9, 6, 1])), stats.binom(2, 0.25)),
    "probabilities": (dist.Categorical(np.array([9, 6, 1]) / 16), stats.binom(2, 0.25)),
}


@pytest.mark.parametrize("are_names_known", [True, False])
def test_new_values_have_their_distribution_with_or_without_jaxs_names(
    are_names_known, monkeypatch
):
    names = list(FAMILIES) if are_names_known else ["normal"]
    if are_names_known:
        monkeypatch.setattr(simulation, "_simulated_by_xla", None)
    else:
        monkeypatch.setattr(tape, "_known_name", lambda _: None)

    def model():
        for name in names:
            with plate("twice", 2):
                sample(name, FAMILIES[name][0])

    with double_precision():
        found = simulation.simulate(bind(model, (), {}), {}, 10_000, names, seed=0)
    for name in names:
        exact = FAMILIES[name][1]
        for cut in exact.ppf([0.1, 0.5, 0.9]):
            assert np.mean(found[name] <= cut) == pytest.approx(exact.cdf(cut), abs=0.015), name
        assert abs(stats.spearmanr(found[name]).statistic) < 0.04


def test_tables_with_levels_or_gaps_are_named():
    columns = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]])
    fit = bs.infer(linear, pd.DataFrame(X, columns=columns), REALS, draws=10)
    assert list(fit.posterior["feature"].to_numpy()[:2]) == ["a, 1", "a, 2"]
    table = pd.DataFrame(X).astype("Float64")
    table.iloc[3, 1] = pd.NA
    with pytest.raises(ValueError, match="X contains NaN"):
        bs.infer(linear, table, REALS)


@pytest.mark.arviz
def test_scoped_names_are_written_to_netcdf(tmp_path):
    def model(X, y=None):
        with handlers.scope(prefix="a"):
            linear(X, y)

    bs.infer(model, X, REALS, draws=10).to_netcdf(str(tmp_path / "fit.nc"))
    assert posterior_of(az.from_netcdf(str(tmp_path / "fit.nc")))["a/w"].shape == (4, 10, 6)


def test_observations_with_a_mask_have_their_gaps_filled():
    y = np.where(GROUP == 0, np.nan, REALS)

    def model():
        mean = X @ zoo.normal_weights()
        with plate("row", M):
            sample("y", dist.Normal(mean, 0.7), obs=y, obs_mask=GROUP > 0)

    draws = flat(bs.infer(model, method="gibbs", draws=1000))
    seen, unseen = X[GROUP > 0], X[GROUP == 0]
    exact = np.linalg.solve(seen.T @ seen + 0.49 * np.eye(zoo.N), seen.T @ REALS[GROUP > 0])
    np.testing.assert_allclose(draws["y"][:, GROUP == 0].mean(axis=0), unseen @ exact, atol=0.05)


def test_a_jax_without_its_private_conversion_is_left_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src.dtypes", None)
    with double_precision():
        assert jnp.ones(2).dtype == np.float64
