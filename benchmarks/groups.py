"""`groups=` on the visits of pbcseq's patients, against lme4, and as the groups grow in number."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import table, with_peak_memory
from benchmarks.r_peers import has_r, in_r

FEATURES, NOISE_COLUMNS, SEEDS, FDR = ["age", "albumin", "protime"], 50, 20, 0.05
Estimator = bs.GAMPRegressor | bs.GAMPClassifier


def pbcseq(data: Path) -> tuple[pd.DataFrame, dict[str, Array], Array]:
    """The features, three outcomes by name, and each visit's patient."""
    visits = pd.read_csv(data / "tables/pbcseq.csv.gz")
    outcomes = {
        "log bilirubin": np.log(visits["bili"]),
        "bilirubin above 2": visits["bili"] > 2,
        "death, once for each patient": visits["status"] == 2,
    }
    patient = pd.factorize(visits["id"])[0]
    return visits[FEATURES], {name: y.to_numpy() for name, y in outcomes.items()}, patient


def with_noise(X: pd.DataFrame, patient: Array, seed: int) -> pd.DataFrame:
    noise = np.random.default_rng(seed).standard_normal((patient.max() + 1, NOISE_COLUMNS))
    return X.join(pd.DataFrame(noise[patient]).add_prefix("noise"))


def estimator_for(y: Array, **options: object) -> Estimator:
    if y.dtype == bool:
        return bs.GAMPClassifier(likelihood="logistic", n_jobs=1, **options)
    return bs.GAMPRegressor(n_jobs=1, **options)


def selection(data: Path) -> str:
    (X, outcomes, patient), rows = pbcseq(data), []
    for name, y in outcomes.items():
        found = []
        for seed in range(SEEDS):
            model = estimator_for(y, fdr=FDR).fit(with_noise(X, patient, seed), y, groups=patient)
            real, noise = map(np.sum, np.split(model.get_support(), [len(FEATURES)]))
            found.append([real, noise, noise / max(real + noise, 1), model.converged_])
        real, noise, share, converged = np.mean(found, axis=0)
        rows.append([name, f"{real:.2f}", f"{noise:.2f}", f"{share:.1%}", f"{converged:.0%}"])
    head = f"Selected at `fdr={FDR}`, mean of {SEEDS} seeds"
    return table([head, "Real", "Noise", "False share", "Converged"], rows)


def by_lme4(X: pd.DataFrame, y: Array, patient: Array) -> tuple[Array, Array]:
    """The weights and then the groups' scale, and the weights' standard errors."""
    # One quadrature point, lme4's default, is biased for binary outcomes in small groups.
    call = "glmer(y ~ Z + (1 | g), family=binomial, nAGQ=25)"
    code = f"""
    Z <- scale(X); fit <- {call if y.dtype == bool else "lmer(y ~ Z + (1 | g))"}
    spread <- attr(Z, "scaled:scale")
    give("estimate", c(fixef(fit)[-1] / spread, attr(VarCorr(fit)$g, "stddev")))
    give("error", sqrt(diag(vcov(fit)))[-1] / spread)
    """
    found = in_r("lme4", code, X=X.to_numpy(), y=y, g=patient)
    return found["estimate"], found["error"]


def agreement(data: Path) -> str:
    if not has_r("lme4"):
        return "The comparison with lme4 needs Rscript on the PATH, with that package."
    (X, outcomes, patient), rows = pbcseq(data), []
    for name, y in list(outcomes.items())[:2]:
        model = estimator_for(y, always_include=FEATURES).fit(X, y, groups=patient)
        (*weights, scale), errors = by_lme4(X, y, patient)
        ours, ratios = model.group_summary().iloc[0], model.coef_std_.ravel() / errors
        gap = np.max(np.abs(model.coef_.ravel() - weights) / errors)
        scales = f"{ours['mean']:.3f} ({scale:.3f})", f"{abs(ours['mean'] - scale) / ours.sd:.2f}"
        rows.append([name, f"{gap:.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}", *scales])
    head = ["Every feature forced in", "Largest gap to lme4, in its errors", "Ratio of errors"]
    return table([*head, "Groups' scale (lme4's)", "Its gap, in deviations"], rows)


def coverage(data: Path) -> str:
    X, outcomes, patient = pbcseq(data)
    y, is_covered = outcomes["log bilirubin"], np.zeros(len(X), bool)
    for train, test in GroupKFold(5).split(X, y, patient):
        model = bs.GAMPRegressor(n_jobs=1).fit(X.iloc[train], y[train], groups=patient[train])
        low, high = model.predict_interval(X.iloc[test]).T
        is_covered[test] = (low <= y[test]) & (y[test] <= high)
    return f"For held-out patients, 95% intervals cover {is_covered.mean():.1%} of the visits."


def cost(n_groups: int, is_binary: bool, has_groups: bool, seed: int) -> tuple[float, float]:
    """Processor seconds and MiB for groups of ten rows, with 50 features of which five matter."""
    rng, groups = np.random.default_rng(seed), np.arange(n_groups).repeat(10)
    X = rng.standard_normal((len(groups), 50))
    y = X[:, :5].sum(axis=1) / 2 + rng.standard_normal(n_groups)[groups] + rng.logistic(size=len(X))
    y = y > 0 if is_binary else y
    fit = partial(estimator_for(y).fit, X, y, groups=groups if has_groups else None)
    start = time.process_time()
    memory = with_peak_memory(fit)[0]
    return time.process_time() - start, memory / 2**20


def growth() -> str:
    def rows() -> Iterator[list[str]]:
        for name, is_binary in ("amounts", False), ("binary", True):
            for has_groups in (False, True):
                cost(100, is_binary, has_groups, 0)  # Loads the compiled kernels.
            for count, n_seeds in (1000, 5), (10_000, 2):  # The chains' length varies by seed.
                (plain, _), (seconds, memory) = (
                    np.mean([cost(count, is_binary, g, seed) for seed in range(n_seeds)], axis=0)
                    for g in (False, True)
                )
                figures = f"{seconds:.2f}", f"{seconds / plain:.1f}", f"{memory:.0f}"
                yield [f"{count:,}, {name}", *figures]

    return table(["Groups of ten rows", "Seconds", "Ratio to a fit without", "MiB"], rows())


def run(data: Path) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The effects in pbcseq are a little curved.
        return "\n\n".join([selection(data), agreement(data), coverage(data), growth()])
