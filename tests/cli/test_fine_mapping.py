"""From a study's table and a PLINK panel to credible sets, and PLINK files as features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import bayes_sparse as bs
from bayes_sparse.cli import fine_mapping
from bayes_sparse.io.readers import associations
from bayes_sparse.io.reading import read_matrix
from tests.glm_problems import design

P, CAUSES = 60, ["rs10", "rs45"]
NAMES = [f"rs{j}" for j in range(P)]
PANEL = "--panel panel.bed"


def genotypes(rng, n):
    return sum(design(rng, n, P, 0.95) > 0.3 for _ in range(2)).astype(float)


def write_bed(path, X, first="A", second="G", **more):
    alleles = {"allele_1": np.resize(first, P), "allele_2": np.resize(second, P)}
    places = {"chromosome": ["1"] * P, "bp_position": 1000 * np.arange(1, P + 1), "sid": NAMES}
    to_bed(path, X, places | alleles | {"iid": [f"p{i}" for i in range(len(X))]} | more)


@pytest.fixture
def study(run):
    rng = np.random.default_rng(0)
    X, panel = genotypes(rng, 5000), genotypes(rng, 600)
    panel[:, 0], panel[::50, 3] = 1, np.nan
    write_bed("panel.bed", panel, second=["G"] * 5 + ["T"])
    y = 0.3 * X[:, 10] - 0.3 * X[:, 45] + rng.normal(size=5000)
    z = np.corrcoef(y, X.T)[0, 1:] * np.sqrt(5000)
    columns = {"CHR": 1, "SNP": NAMES, "BP": 1000 * np.arange(1, P + 1), "A1": "A"}
    table = pd.DataFrame(columns).assign(A2=np.resize(["G"] * 5 + ["T"], P), Z=z.round(3), N=5000)
    table.to_csv("study.tsv", sep="\t", index=False)
    return table


def swapped(table, rows):
    other = table.assign(A1=table["A2"], A2=table["A1"], Z=-table["Z"])
    return pd.concat([table[~rows], other[rows]])


def test_alleles_order_and_other_chromosomes_change_nothing(run, study):
    result = run(f"summaries study.tsv {PANEL} --report r.html")
    sets = result.table.groupby("credible_set")
    assert sorted(sets["feature"].first()) == CAUSES
    assert_array_equal(sets.size(), sets["set_size"].first())
    assert result.table["set_least_correlation"].between(0.5, 1 + 1e-9).all()
    assert result.table.set_index("feature").loc["rs45", ["position", "z"]].tolist() == [
        46000,
        study["Z"][45],
    ]
    assert "Using 59 of 60 variants: 10 ambiguous" in result.err and "1 constant" in result.err
    assert "at its position" in Path("r.html").read_text()
    elsewhere = study.assign(CHR=2, SNP=study["SNP"] + "x")
    mixed = pd.concat([swapped(study, study.index % 2 == 0), elsewhere]).sample(
        frac=1, random_state=0
    )
    mixed.to_csv("mixed.csv.gz", index=False)
    again = run(f"summaries mixed.csv.gz {PANEL}")
    assert again.out == result.out and "29 with swapped alleles" in again.err


def test_every_variant_that_is_changed_or_left_out_is_counted_in_one_note(run, study):
    study.loc[[1, 2], ["A1", "A2"]] = ["T", "C"]
    study.loc[4, "A2"], study.loc[6, "Z"], study.loc[7, ["SNP", "BP"]] = "C", np.nan, ["new", 7]
    pd.concat([study, study[8:9], study[9:10].assign(Z=0)]).to_csv("t.csv", index=False)
    (note,) = (line for line in run(f"summaries t.csv {PANEL}").err.split("\n") if "Using" in line)
    assert note == (
        "Using 45 of 62 variants: 2 on the other strand. Left out: 10 ambiguous (A/T or C/G) where "
        "the strands differ, 1 constant in the panel, 3 duplicated, 1 missing from the panel, 1 "
        "with a missing value, 1 with other alleles than the panel's."
    )


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("program", ["plink", "logistic", "regenie", "ssf"])
def test_the_tables_of_each_program_give_the_same_sets(run, study, monkeypatch, program, is_large):
    monkeypatch.setattr(associations, "LARGE", 0 if is_large else 10**9)
    t = swapped(study, study.index % 3 == 0)
    plink = {"#CHROM": 1, "POS": t.BP, "ID": t.SNP, "REF": study.A2, "ALT": study.A1, "A1": t.A1}
    plink |= {"TEST": "ADD", "OBS_CT": t.N}
    table = pd.DataFrame(
        {
            "plink": plink | {"BETA": t.Z / 8, "SE": 1 / 8, "T_STAT": t.Z, "ERRCODE": "."},
            "logistic": plink | {"OR": np.exp(t.Z / 8), "LOG(OR)_SE": 1 / 8},
            "regenie": {"CHROM": 1, "GENPOS": t.BP, "ID": t.SNP, "ALLELE0": t.A2, "ALLELE1": t.A1}
            | {"N": t.N, "TEST": "ADD", "BETA": t.Z / 8, "SE": 1 / 8, "EXTRA": "NA"},
            "ssf": {
                "chromosome": "chr1",
                "base_pair_location": t.BP,
                "effect_allele": t.A1.str.lower(),
            }
            | {"other_allele": t.A2, "beta": t.Z / 8, "standard_error": 1 / 8, "rsid": "#NA"}
            | {"variant_id": "1_" + t.BP.astype(str), "n": t.N},
        }[program]
    )
    if "TEST" in table:
        table = pd.concat([table, table.assign(TEST="age", BETA=1, OR=2, T_STAT=8)[list(table)]])
    text = table.to_csv(sep=" " if program == "regenie" else "\t", index=False)
    Path("t").write_text('##MASKS=<M1="LoF">\n' * (program == "regenie") + text)
    found, expected = (run(f"summaries {name} {PANEL}").table for name in ("t", "study.tsv"))
    assert_array_equal(found["position"], expected["position"])
    assert_allclose(found[["z", "weight"]], expected[["z", "weight"]], atol=0.02)


def test_a_batch_writes_each_region_and_goes_on_past_a_bad_one(run, study, monkeypatch):
    Path("regions").write_text("chr\tstart\tend\nchr1\t1\t30000\n7\t1\t9\n1\t30001\t70000\n")
    seen, write = [], fine_mapping.print_table
    monkeypatch.setattr(
        fine_mapping, "print_table", lambda x, **k: (seen.append(set(x["region"])), write(x, **k))
    )
    told = run(f"summaries study.tsv {PANEL} --regions regions -o sets.csv --jobs 2").err
    assert "Region 7:1-9: Skipped" in told and "Done: 2 of 3" in told
    assert list(map(len, seen)) == [1, 2]
    table = pd.read_csv("sets.csv")
    assert table.groupby("region")["feature"].first().tolist() == CAUSES
    alone = run(f"summaries study.tsv {PANEL} --region chr1:30,001-70,000").table
    assert_allclose(alone["weight"], table["weight"][table["region"] == "1:30001-70000"])


def test_prior_weights_move_a_weak_signal(run, study):
    study.assign(Z=study["Z"] / 4, w=np.where(study.index == 11, 1e-3, 1e-7)).to_csv(
        "t.csv", index=False
    )
    assert run(f"summaries t.csv {PANEL} --prior-weights w --top 1").table["feature"][0] == "rs11"


def test_what_cannot_be_aligned_is_refused(run, study):
    study.drop(columns=["A1", "A2"]).to_csv("t.csv", index=False)
    assert "effect_allele" in run(f"summaries t.csv {PANEL}", status=1).err
    assert "plink2 --vcf" in run("summaries study.tsv --panel x.vcf.gz", status=1).err
    assert "plink2 --pfile" in run("fit x.pgen -o m", status=1).err
    assert "1:1000000-2000000" in run(f"summaries study.tsv {PANEL} --region 1:9-x", status=1).err
    Path("panel.bed").write_bytes(Path("panel.bed").read_bytes()[:-9])
    assert "Copy all three" in run(f"summaries study.tsv {PANEL}", status=1).err


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("nan nan nan\nnan 1 0.5\nnan 0.5 1\n", None),
        ("nan\tnan\tnan\t\nnan\t1\t0.5\t\nnan\t0.5\t1\t\n", None),
        (",0,1,2\n0,,,\n1,,1,0.5\n2,,0.5,1\n", None),
        (",7,8,9\n7,,,\n8,,1,0.5\n9,,0.5,1\n", "789"),
        ("snp,a,b,c\na,NA,NA,NA\nb,NA,1,0.5\nc,NA,0.5,1\n", "abc"),
        ('"a" "b" "c"\n"a" NA NA NA\n"b" NA 1 0.5\n"c" NA 0.5 1\n', "abc"),
        ("a,b,c\nNA,NA,NA\nNA,1,0.5\nNA,0.5,1\n", "abc"),
        ("a;NA;NA;NA\nb;NA;1;0.5\nc;NA;0.5;1\n", "abc"),
    ],
)
@pytest.mark.parametrize("large", [0, 10**9])
def test_a_matrix_is_read_with_or_without_names(tmp_path, monkeypatch, text, names, large):
    monkeypatch.setattr(associations, "LARGE", large)
    (tmp_path / "ld").write_text(text)
    matrix = read_matrix(tmp_path / "ld")
    assert_array_equal(matrix, [[np.nan] * 3, [np.nan, 1, 0.5], [np.nan, 0.5, 1]])
    assert [list(axis) for axis in getattr(matrix, "axes", [])] == (
        [list(names)] * 2 if names else []
    )


def test_a_matrix_from_a_spreadsheet_may_have_spaces_and_empty_cells_around_it(tmp_path):
    (tmp_path / "ld").write_text("sep=;\n; a; b;\na; 1; 0.5;\nb; 0.5; 1;\n;;;\n")
    assert read_matrix(tmp_path / "ld").to_dict() == {
        "a": {"a": 1, "b": 0.5},
        "b": {"a": 0.5, "b": 1},
    }


def test_genotypes_are_features_and_new_ones_are_counted_for_the_same_alleles(run):
    rng = np.random.default_rng(0)
    X = genotypes(rng, 300)
    y = (X[:, 10] + rng.normal(size=300) / 2).round(3)
    write_bed("study.bed", X, pheno=y.astype(str))
    write_bed("new.bed", 2 - X[:5, ::-1], "G", "A", sid=NAMES[::-1])
    traits = pd.DataFrame({"FID": 0, "IID": [f"p{i}" for i in range(300)], "height": y})
    traits[::-1].to_csv("traits.csv", index=False)
    for data in (
        bs.io.read("study.bed"),
        bs.io.read("study.bed", label_file="traits.csv", label="height"),
    ):
        assert_array_equal(np.c_[data.X, data.y], np.c_[X, y])
    run("fit study.bed --label-file traits.csv -o m")
    assert run("select m").table["feature"].tolist() == ["rs10"]
    expected = bs.load("m").predict(pd.DataFrame(X[:5], columns=NAMES))
    assert_allclose(run("predict m new.bed").table["prediction"], expected)
