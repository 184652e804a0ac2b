"""Real genotypes, on which a slab that can shrink to nothing includes every variant."""

import numpy as np

import bayes_sparse as bs


def test_a_small_study_expects_few_variants(data_folder):
    study = np.load(data_folder / "genotypes/eqtl_small.npz")
    model = bs.GAMPRegressor().fit(study["X"], study["y"].ravel())
    assert model.engine_ == "gibbs"
    assert model.inclusion_probability_.sum() < 5


def test_every_set_of_a_simulated_region_holds_a_cause(data_folder):
    region = np.load(data_folder / "genotypes/coloc.npz")
    model = bs.GAMPRegressor().fit_z_scores(region["z"], region["correlation"], int(region["n"]))
    assert model.credible_sets_ and model.inclusion_probability_.sum() < 5
    assert all(np.isin(region["causes"], members).any() for members in model.credible_sets_)
