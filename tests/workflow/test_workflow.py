"""Around a fit: prior checks, new groups, NUTS's settings, and models that NumPyro samples."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import factor, handlers, plate, sample
from numpyro.infer import init_to_value, log_likelihood

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics import arviz_data
from bayes_sparse.posterior.convergence import check_mixing
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.binding import bind
from tests.workflow import zoo

SCHOOL = np.arange(zoo.M) % 5
TABLE = pd.DataFrame(zoo.X, columns=list("abcdef"))


def multilevel(X, school, y=None, n_schools=5):
    mean, spread = sample("mean", dist.Normal(3, 2)), sample("spread", dist.HalfNormal(1))
    with plate("school", n_schools):
        level = sample("level", dist.Normal(mean, spread))
    z = X @ sample("w", dist.Normal().expand([X.shape[1]])) + level[school]
    with plate("pupil", len(school)):
        sample("y", dist.Normal(z, 0.01 if y is None else 0.7), obs=y)


@pytest.fixture(scope="module")
def fit():
    return bs.infer(multilevel, TABLE, SCHOOL, zoo.REALS + SCHOOL, coords={"school": list("vwxyz")})


def draws_of(fit):
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in arviz_data.draws_of(fit).items()}


@pytest.mark.parametrize("theirs_first", [True, False])
@pytest.mark.parametrize("is_argument", [True, False])
def test_what_else_has_seen_the_data_changes_nothing(theirs_first, is_argument):
    t = 1.7e9 + np.arange(12)

    def model(given=None):
        w = sample("w", dist.Normal(0, 5))
        times = jnp.asarray(t if given is None else given)
        sample("y", dist.Normal((times - 1.7e9) * w, 0.3), obs=np.arange(12.0))

    def theirs():
        live = jax.jit(lambda w: t * w)
        assert live(1.0).dtype == np.float32
        return live

    held = theirs() if theirs_first else None
    for method in ["auto", *["mcmc"] * is_argument]:
        fit = bs.infer(model, *[t] * is_argument, method=method)
        assert fit.posterior["w"].mean() == pytest.approx(1, abs=0.01)
    assert held is not theirs()


def test_censoring_by_mask_and_factor_keeps_every_term_for_loo():
    alive = zoo.POSITIVES > 1.5
    times = np.minimum(zoo.POSITIVES, 1.5)

    def model():
        rate = jnp.exp(zoo.X @ zoo.normal_weights())
        sample("y", dist.Exponential(rate).mask(~alive), obs=times)
        factor("alive", jnp.where(alive, -rate * times, 0))

    fit = bs.infer(model, log_likelihood=True, draws=1000)
    terms = log_likelihood(model, draws_of(fit))
    theirs = np.reshape(terms["y"] + terms["alive"], (4, 1000, -1))
    np.testing.assert_allclose(fit.log_likelihood["y"], theirs, atol=1e-4)
    assert np.abs(terms["alive"]).max() > 1
    loo = az.loo(fit)
    by_numpyro = log_likelihood(model, draws_of(bs.infer(model, method="mcmc", draws=500)))
    by_row = np.asarray(by_numpyro["y"] + by_numpyro["alive"])
    elpd = -np.log(np.exp(-by_row).mean(axis=0)).sum()  # Leaving out by importance sampling.
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(elpd, abs=1)


def test_the_log_likelihood_is_by_event_and_unscaled_as_numpyros_is():
    Y = np.arange(8.0).reshape(4, 2)

    def model():
        mean = sample("mean", dist.Normal(0, 5).expand([2]).to_event(1))
        with plate("row", 4), handlers.scale(scale=np.array([1.0, 2, 3, 4])):
            sample("Y", dist.Normal(mean, 1).to_event(1), obs=Y)

    fit = bs.infer(model, log_likelihood=True)
    mean = fit.posterior["mean"].to_numpy()[:, :, None]
    exact = (-0.5 * (Y - mean) ** 2 - 0.5 * np.log(2 * np.pi)).sum(axis=-1)
    np.testing.assert_allclose(fit.log_likelihood["Y"], exact)
    np.testing.assert_allclose(mean.mean(axis=(0, 1, 2)), [4, 5], atol=0.04)


def test_the_predictive_has_the_observed_shape():
    def model():
        sample("y", dist.Normal(sample("mean", dist.Normal().expand([2])), 1), obs=np.ones((4, 2)))

    drawn = bs.infer(model, posterior_predictive=True).posterior_predictive["y"]
    assert drawn.shape[2:] == (4, 2)
    assert (drawn[..., 0, 0] - drawn[..., 1, 0]).std() == pytest.approx(np.sqrt(2), rel=0.1)


def test_a_column_of_observations_against_a_row_of_predictions_is_an_error():
    def model(y):
        sample("y", dist.Normal(zoo.X @ zoo.normal_weights(), 1), obs=y)

    with pytest.raises(ValueError, match=r"shape \(60, 1\).*shape \(60,\)"):
        bs.infer(model, zoo.REALS[:, None])


def test_a_group_past_the_last_is_an_error_unless_the_plate_grows(fit):
    new, schools = np.zeros((2, zoo.N)), np.array([4, 5])
    with pytest.raises(ValueError, match="entry 5 of an array of 5 from site 'level'"):
        bs.predict(multilevel, fit, new, schools)
    y, draws = bs.predict(multilevel, fit, new, schools, n_schools=6)["y"], draws_of(fit)
    np.testing.assert_allclose(y[:, 0], draws["level"][:, 4], atol=0.06)
    standard = (y[:, 1] - draws["mean"]) / draws["spread"]
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.06)
    with pytest.warns(UserWarning, match="entry 5 of an array of 5"):
        bs.explain(multilevel, TABLE, SCHOOL + 1, zoo.REALS)


def test_data_and_predictions_carry_their_coordinates(fit):
    assert fit.constant_data["X"].dims == ("pupil", "feature")
    np.testing.assert_array_equal(fit.constant_data["X"].sel(feature="b"), zoo.X[:, 1])
    assert "y" not in fit.constant_data
    new = TABLE[:2].set_axis(["Ann", "Bo"])
    found = bs.predictions(multilevel, fit, new, SCHOOL[:2])
    assert found.predictions["y"].dims == ("chain", "draw", "pupil")
    exact = fit.posterior["w"] @ new.loc["Bo"].rename_axis("feature").to_xarray()
    exact += fit.posterior["level"].sel(school="w")
    np.testing.assert_allclose(found.predictions["y"].sel(pupil="Bo"), exact, atol=0.06)
    np.testing.assert_array_equal(found.predictions_constant_data["X"], new)


def test_the_prior_predictive_ignores_the_observations():
    found = bs.prior_predictive(multilevel, 0 * zoo.X, SCHOOL, zoo.REALS, draws=4000)
    y = found.prior_predictive["y"]
    assert y.dims == ("chain", "draw", "pupil") and found.prior["level"].shape == (1, 4000, 5)
    assert (y.mean(), y.std()) == pytest.approx((3, np.sqrt(4 + 1 + 0.49)), abs=0.1)
    np.testing.assert_array_equal(found.observed_data["y"], zoo.REALS)


def test_explain_names_each_role_without_fitting():
    model, args, _ = zoo.HIERARCHIES["group_and_own_scales"]
    found = bs.explain(model, *args)
    assert found.methods == ("gibbs", "mcmc")
    assert found.roles["own"] == "6 local scales" and found.roles["w"] == "6 StudentT weights"
    assert "60 rows with 1 linear predictor" in str(found)


def test_nuts_takes_its_depth_and_start():
    def model():
        sample("y", dist.Normal(jnp.abs(sample("w", dist.Normal(0, 10))), 0.1), obs=8.0)

    settings = bs.NUTS(0.9, max_tree_depth=2, init_strategy=init_to_value(values={"w": -8.0}))
    fit = bs.infer(model, method=settings, draws=1000)
    assert fit.posterior["w"].max() < -7 and fit.sample_stats["n_steps"].max() == 3
    assert fit.sample_stats["acceptance_rate"].mean() > 0.88
    with pytest.raises(ValueError, match="between 0 and 1"):
        bs.NUTS(target_accept_prob=95)


@pytest.mark.slow
def test_whatever_plain_nuts_samples_we_sample():
    def model():
        tau = sample("tau", dist.LogNormal(0, 0.3))
        sample("heavy", dist.StudentT(3, 0, tau), sample_shape=(3,))
        shift = numpyro.param("shift", lambda key: jax.random.uniform(key, minval=4, maxval=4.001))
        shift *= numpyro.param("unit", jnp.ones(()))
        sample(
            "y", dist.Uniform(0, sample("t", dist.Exponential(0.1)) + shift), obs=np.array([9.0])
        )

    with pytest.warns((UserWarning, bs.ApproximationWarning)):
        fit = bs.infer(model, method=bs.NUTS(0.8), draws=1000).posterior
    assert fit["heavy"].shape == (4, 1000, 3) and 4.99 < fit["t"].min() < 5.1
    assert np.median(np.abs(fit["heavy"])) == pytest.approx(0.77, abs=0.12)


def test_a_reparameterisation_that_diverges_gives_way_to_the_users_own(monkeypatch):
    class Sampler:
        def __init__(self, model, plan, *_):
            self.plan = plan

        def run(self, length):
            draws = {"w": np.random.default_rng(0).normal(size=(4, length))}
            diverging = np.arange(4 * length).reshape(4, -1) < (9 if self.plan.non_centred else 1)
            return mcmc.Chains(draws, {"diverging": diverging}, str(self.plan), check_mixing(draws))

    monkeypatch.setattr(mcmc, "_Sampler", Sampler)
    with double_precision():
        chains = mcmc.sample(bind(multilevel, (zoo.X, SCHOOL, zoo.REALS), {}))
    assert chains.sampler == "NUTS" and "1 divergent" in str(chains.doubts[0])


def test_scoped_names_are_exported_to_a_data_tree(monkeypatch):
    def model(X, y=None):
        with handlers.scope(prefix="a"), plate("column", zoo.N):
            w = sample("w", dist.Normal())
        zoo.bernoulli(X @ w, y)

    monkeypatch.setattr(arviz_data, "_inference_data", lambda: None)
    fit = bs.infer(model, zoo.X, zoo.LABELS, draws=10)
    assert fit.posterior["a.w"].dims == ("chain", "draw", "a.column")
    assert bs.predict(model, fit, zoo.X[:2])["y"].shape == (40, 2)


@pytest.mark.parametrize("simulate", [bs.prior_predictive, bs.simulation_based_calibration])
def test_an_improper_prior_is_named_where_it_must_be_drawn_from(simulate):
    def model(y=None):
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(mean).expand([3]), obs=y)

    with pytest.raises(ValueError, match=r"'mean' has the prior ImproperUniform.*proper prior"):
        simulate(model, np.zeros(3))
