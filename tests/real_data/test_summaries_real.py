"""Published summaries of real genotypes, on which a greedy search or a flipped allele misleads."""

import numpy as np
import pandas as pd
import pytest

import bayes_sparse as bs
from bayes_sparse.cli import main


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


@pytest.mark.parametrize("has_sizes", [False, True])
def test_variants_typed_in_fewer_people_add_no_set(data_folder, has_sizes):
    gram = np.load(data_folder / "genotypes/FinemappingConvergence.npz")["XtX"]
    R, rng = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())), np.random.default_rng(0)
    share = np.where(rng.random(200) < 0.3, 0.8, 1)
    first, second = rng.multivariate_normal(np.zeros(200), R, 2, method="eigh")
    z = share**0.5 * (25 * R[86] + first) + (1 - share) ** 0.5 * second
    model = bs.GAMPRegressor().fit_z_scores(z, R, 300_000 * (share if has_sizes else 1))
    assert [86 in members for members in model.credible_sets_] == [True]


@pytest.mark.parametrize("digits", [2, 3, 6])
def test_squared_correlations_are_refused_however_they_are_rounded(data_folder, digits):
    given = np.load(data_folder / "genotypes/SummaryConsistency.npz")
    with pytest.raises(ValueError, match="r²"):
        bs.GAMPRegressor().fit_z_scores(given["z"], (given["ldref"] ** 2).round(digits), 10_000)


@pytest.mark.parametrize("region", [[], ["--region", "1:46000001-49000001"]])
def test_one_command_takes_published_files_to_sets(data_folder, tmp_path, capsys, region):
    folder, output = data_folder / "genotypes/polyfun", tmp_path / "sets.csv"
    table = pd.read_csv(folder / "chr1.finemap_sumstats.txt.gz", sep="\t")
    swapped = table.assign(A1=table["A2"], A2=table["A1"], Z=-table["Z"])
    elsewhere = table.assign(CHR=2, SNP="x" + table["SNP"])
    pd.concat([elsewhere, swapped[::-1]]).to_csv(tmp_path / "changed.csv", index=False)
    results = []
    for path in (folder / "chr1.finemap_sumstats.txt.gz", tmp_path / "changed.csv"):
        options = ["--panel", folder / "chr1.bed", "--prior-weights", "SNPVAR", "-o", output]
        assert main(list(map(str, ["summaries", path, *options, *region]))) == 0
        results.append(pd.read_csv(output))
    pd.testing.assert_frame_equal(*results)
    alone = set(results[0].query("set_size == 1")["feature"])
    assert {"rs2088102"} <= alone and ("rs10494780" in alone) != bool(region)
    assert "warning" not in capsys.readouterr().err
