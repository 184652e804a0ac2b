"""Published summaries of real genotypes, on which a greedy search or a flipped allele misleads."""

import numpy as np
import pytest

import bayes_sparse as bs


def test_the_posterior_that_a_greedy_search_misses(data_folder):
    given = np.load(data_folder / "genotypes/FinemappingConvergence.npz")
    model = bs.GAMPRegressor(bs.models.BernoulliGaussian(0.01, 0.07))
    model.fit_statistics(*(given[name] for name in ("XtX", "Xty", "yty", "n")))
    found = model.inclusion_probability_[[33, 90, 86]]
    np.testing.assert_allclose(found, [1.0, 0.82, 0.18], atol=0.08)
    assert [members.tolist() for members in model.credible_sets_] == [[33], [86, 90]]


def test_the_flipped_variant_is_named_and_the_one_set_is_true(data_folder):
    given = np.load(data_folder / "genotypes/SummaryConsistency.npz")
    z, flipped, signal = given["z"], *(int(given[f"{x}_id"].item()) - 1 for x in ("flip", "signal"))
    with pytest.warns(bs.ApproximationWarning, match=f"variant {flipped} has z"):
        flawed = bs.GAMPRegressor().fit_z_scores(z, given["ldref"], 10_000)
    z[flipped] *= -1
    for model in (flawed, bs.GAMPRegressor().fit_z_scores(z, given["ldref"], 10_000)):
        assert [signal in members for members in model.credible_sets_] == [True]
