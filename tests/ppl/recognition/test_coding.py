"""Sparse coding from the NumPyro function to the verdict."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample

import bayes_sparse as bs
from tests.workflow.problems import coding_problem

SUPERVISED = bs.models.supervised_sparse_coding
SETTINGS = {"alpha": 1.0, "beta": 1.0, "noise_scale": 0.3}


def classes(n_classes, signals, features, atoms):
    """Dictionaries, labels and signals, with the classes in no order."""
    dictionaries, x = zip(
        *(coding_problem(signals, features, atoms, seed=c) for c in range(n_classes)), strict=True
    )
    order = np.random.default_rng(0).permutation(n_classes * signals)
    return np.array(dictionaries), order // signals, np.vstack(x)[order]


def with_gaps(x, share):
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.nan, x)


THREE, SMALL = classes(3, 20, 10, 12), classes(2, 5, 3, 4)


@pytest.fixture(scope="module")
def report():
    return bs.validate(SUPERVISED, *THREE, **SETTINGS, method="vem")


def test_variational_em_passes_on_three_classes_and_reports_its_bound(report):
    assert (report.method, report.verdict) == ("vem", "pass"), report
    assert "Compiled Gibbs" in report.notes[0]
    bound = report.fast.posterior.attrs["bound_per_iteration"]
    assert len(bound) > 3 and np.all(np.diff(bound) > 0)


@pytest.mark.parametrize("wrong", [{"noise_scale": 0.15}, {"alpha": 10.0}], ids=str)
def test_a_wrong_noise_or_prior_fails(report, wrong):
    fast = bs.infer(SUPERVISED, *THREE, **SETTINGS | wrong)
    judged = bs.validate(SUPERVISED, *THREE, **SETTINGS, fast=fast, reference=report.mcmc)
    assert judged.verdict == "fail", judged


@pytest.mark.slow
def test_the_compiled_sampler_agrees_with_numpyro():
    dictionaries, labels, x = SMALL
    settings = {"alpha": dist.Gamma(8, 2), "beta": 2.0, "noise_scale": dist.LogNormal(-0.7, 0.3)}
    report = bs.validate(
        SUPERVISED, dictionaries, labels, with_gaps(x, 0.2), **settings, method="gibbs", draws=4000
    )
    assert (report.method, report.verdict) == ("gibbs", "pass"), report
    assert "NUTS" in report.notes[0]
    assert report.table["error"].max() < 0.1
    assert report.table["sd_ratio"].between(0.85, 1.15).all()


def by_columns(dictionaries, labels, x, bend=0.0):
    scale = sample("scale", dist.InverseGamma(1.0, 1.0).expand([4, 2]))
    codes = sample("unit", dist.Laplace().expand([4, 10])) * scale[:, labels]
    mean = jnp.einsum("ji,ijf->fi", codes + bend * codes**3, dictionaries[labels])
    sample("x", dist.Normal(mean + 1, 0.3), obs=x.T + 1)


def by_plates(dictionaries, labels, x):
    with plate("class", 2, dim=-2), plate("atom", 4):
        rate = sample("lam", dist.Exponential(0.5))
    codes = sample("s", dist.Laplace(0, 2 / rate[labels]))
    every = jnp.einsum("ij,cjf->cif", codes, dictionaries)
    sample("x", dist.Normal(jnp.where(labels[:, None] == 0, every[0], every[1]), 0.3), obs=x)


def test_a_users_own_spellings_give_the_same_draws():
    ours = bs.infer(SUPERVISED, *SMALL, **SETTINGS).posterior
    assert np.abs(ours["codes"].mean("draw")).max() > 0.5
    plated, columns = (bs.infer(model, *SMALL).posterior for model in (by_plates, by_columns))
    assert plated.attrs["inference_method"] == columns.attrs["inference_method"] == "vem"
    np.testing.assert_allclose(plated["s"], ours["codes"], atol=1e-6)
    np.testing.assert_allclose(plated["lam"] / 2, ours["rate"], rtol=1e-6)
    codes = columns["unit"].to_numpy() * columns["scale"].to_numpy()[..., SMALL[1]]
    np.testing.assert_allclose(codes.mT, ours["codes"], atol=1e-6)


def near_miss(D, x, flaw):
    rate = sample("rate", dist.Gamma(2.0, 1.0).expand([4]))
    level = sample("level", dist.HalfNormal(1.0))
    scale = {"rates as scales": rate, "mixed rates": 1 / (rate + rate[0])}.get(flaw, 1 / rate)
    codes = sample("codes", dist.Laplace(0.1 * (flaw == "shifted"), scale).expand([10, 4]))
    mean = {"clip": jnp.clip(codes, -300, 300), "coupled": codes + 0.01 * codes[::-1]}.get(
        flaw, codes
    ) @ D
    noise = level * (1 + 0.01 * jnp.abs(mean)) if flaw == "noise" else level
    sample("x", dist.Normal(mean + level * (flaw == "offset"), noise), obs=x)


@pytest.mark.parametrize(
    "flaw", ["rates as scales", "mixed rates", "shifted", "clip", "coupled", "noise", "offset"]
)
def test_a_near_miss_is_refused(flaw):
    with pytest.raises(bs.UnsupportedModel, match="Site"):
        bs.infer(near_miss, SMALL[0][0], SMALL[2], flaw, method="vem")


def test_the_near_misses_start_from_a_model_that_is_solved():
    fit = bs.infer(near_miss, SMALL[0][0], SMALL[2], None, method="vem").posterior
    assert fit.attrs["converged"] and "level = " in fit.attrs["hyperparameters"]


def test_a_class_without_signals_keeps_its_prior():
    dictionaries, labels, x = SMALL
    for method in ("vem", "gibbs"):
        fit = bs.infer(
            SUPERVISED, dictionaries, 0 * labels + 1, x, **SETTINGS | {"alpha": 3.0}, method=method
        )
        np.testing.assert_allclose(fit.posterior["rate"].mean(["chain", "draw"])[0], 3, rtol=0.06)


def test_planted_atoms_and_the_noise_are_recovered():
    rng = np.random.default_rng(0)
    planted, labels = rng.normal(size=(2, 8, 16)), np.arange(600) % 2
    planted /= np.linalg.norm(planted, axis=2, keepdims=True)
    codes = rng.laplace(size=(600, 8)) * (rng.random((600, 8)) < 0.4)
    x = np.einsum("ij,ijf->if", codes, planted[labels]) + 0.1 * rng.normal(size=(600, 16))
    settings = SETTINGS | {"noise_scale": dist.HalfNormal(1.0), "n_atoms": 8, "draws": 100}
    fit = bs.infer(SUPERVISED, None, labels, x, **settings).posterior
    atoms = fit["dictionaries"].mean(["chain", "draw"]).to_numpy()
    cosines = planted @ atoms.mT / np.linalg.norm(atoms, axis=2)[:, None]
    assert np.abs(cosines).max(axis=2).min() > 0.95
    assert fit["noise_scale"].mean() == pytest.approx(0.1, rel=0.1)
    with pytest.raises(bs.UnsupportedModel, match="known dictionaries"):
        bs.infer(SUPERVISED, None, labels, x, **settings, method="gibbs")


def test_missing_entries_are_predicted_with_honest_intervals():
    dictionaries, labels, x = classes(2, 60, 16, 6)
    gappy = with_gaps(x, 0.4)
    fit = bs.infer(SUPERVISED, dictionaries, labels, gappy, **SETTINGS, posterior_predictive=True)
    draws, missing = fit.posterior_predictive["x"].to_numpy()[0], np.isnan(gappy)
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    assert 0.86 < np.mean(((low < x) & (x < high))[missing]) < 0.94
    assert np.mean((draws.mean(axis=0) - x)[missing] ** 2) < 0.6 * x.var()


def spelled(D, x, how):
    """One model in every case: the noise is 0.3, and the codes' scale is `size` over the rate."""
    rate = sample("rate", dist.Gamma(2.0, 1.0).expand([4]))
    size = sample("size", dist.Uniform(0.5, 3.0))
    scale = (1.0 if how == "scaled atoms" else size) / rate
    codes = sample("codes", dist.Laplace(0.0, scale).expand([10, 4]))
    means = {
        "plain": lambda: codes @ D,
        "scaled atoms": lambda: codes @ (size * D),
        "two products": lambda: (codes @ np.triu(np.ones((4, 4)))) @ -np.diff(D, axis=0, append=0),
        "broadcast": lambda: (codes[:, :, None] * D).sum(axis=1),
        "in two parts": lambda: codes[:, :1] @ D[:1] - codes[:, 1:] @ -D[1:],
    }
    sample("x", dist.Normal(means[how](), 0.3), obs=x)


@pytest.mark.parametrize("how", ["scaled atoms", "two products", "broadcast", "in two parts"])
def test_the_dictionary_is_read_however_the_product_is_written(how):
    plain, other = (
        bs.infer(spelled, SMALL[0][0], SMALL[2], each, method="vem").posterior
        for each in ("plain", how)
    )
    codes = other["codes"] * (other["size"] if how == "scaled atoms" else 1)
    assert np.abs(plain["codes"].mean("draw")).max() > 0.5
    np.testing.assert_allclose(other["size"], plain["size"], rtol=1e-5)
    np.testing.assert_allclose(codes, plain["codes"], atol=1e-5)
