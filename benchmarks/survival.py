"""`GAMPSurvival` against coxph and cv.glmnet, and its cost as the events grow."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.datasets import genotypes, many_classes
from benchmarks.harness import table, with_peak_memory
from benchmarks.r_peers import has_r, in_r

STUDIES, EFFECTS, FDR = 30, 3, 0.1
PEER_STUDIES = 10  # The first ones. cv.glmnet takes up to half a minute for each.
TRAINING_SHARE = 0.75
REPEATS = 20  # Each held-out row gets this many outcomes, so that its luck averages out.
_COXPH = """
fit <- coxph(Surv(time, event) ~ X)
give("weight", coef(fit)); give("error", sqrt(diag(vcov(fit))))
"""
_GLMNET = """
y <- cbind(time=time, status=event)
invisible(glmnet(X, y, "cox", nlambda=3, lambda.min.ratio=0.9))  # Loads its methods.
took <- system.time(fit <- suppressWarnings(cv.glmnet(X, y, family="cox", nfolds=5)))
give("seconds", took[["user.self"]]); give("score", predict(fit, new, s="lambda.min"))
"""


def follow_up(rng: np.random.Generator, score: Array) -> pd.DataFrame:
    """Weibull times with this log hazard, of which about a third are censored."""
    event = np.sqrt(rng.exponential(np.exp(-score)))
    censoring = np.sqrt(rng.exponential(2, len(score)))
    return pd.DataFrame({"time": np.minimum(event, censoring), "event": event <= censoring})


def _seconds(work: Callable[[], object]) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        work()
        return time.process_time() - start


def _concordance(score: Array, y: pd.DataFrame) -> float:
    """Harrell's, by counting every pair."""
    times, events = y["time"].to_numpy(), y["event"].to_numpy()
    order = np.sign(score[events, None] - score)[times[events, None] < times]
    return (1 + order.mean()) / 2


def against_coxph(data: Path) -> str:
    X = pd.read_csv(data / "tables/gbsg.csv.gz").drop(columns=["rownames", "pid"])
    y = pd.DataFrame({"time": X.pop("rfstime"), "event": X.pop("status")})
    peer, rows = in_r("survival", _COXPH, X=X.to_numpy(), time=y["time"], event=y["event"]), []
    for engine in ("auto", "gamp"):
        model = bs.GAMPSurvival(engine=engine, always_include=list(X)).fit(X, y)
        shift = np.abs(model.coef_ - peer["weight"]) / peer["error"]
        ratio = model.coef_std_ / peer["error"]
        rows.append(
            [f"`{engine}`", f"{shift.max():.2f}", f"{ratio.min():.2f} to {ratio.max():.2f}"]
        )
    header = ["Largest difference, in standard errors", "Deviation over standard error"]
    return table(["gbsg, against `coxph`", *header], rows)


def _study(X: Array, effect_scale: float, seed: int) -> dict[str, dict[str, float]]:
    """One simulated study's figures, for each method."""
    rng, w, found = np.random.default_rng(seed), np.zeros(X.shape[1]), {}
    w[rng.choice(len(w), EFFECTS, replace=False)] = rng.normal(0, effect_scale, EFFECTS)
    train, test = np.split(rng.permutation(X), [round(TRAINING_SHARE * len(X))])
    y, later = follow_up(rng, train @ w), follow_up(rng, np.tile(test @ w, REPEATS))
    for engine in ("auto", "gamp"):
        model = bs.GAMPSurvival(engine=engine, fdr=FDR, n_jobs=1)
        seconds = _seconds(partial(model.fit, train, y))
        selected, sets = model.get_support(), model.credible_sets_
        found[f"`{engine}`"] = {
            "seconds": seconds,
            "concordance": _concordance(np.tile(model.predict(test), REPEATS), later),
            "selected": selected.sum(),
            "false": np.sum(w[selected] == 0) / max(selected.sum(), 1),
            "sets": len(sets),
            "true sets": sum(w[members].any() for members in sets),
        }
    if seed >= PEER_STUDIES:
        return found
    peer = in_r("glmnet", _GLMNET, X=train, time=y["time"], event=y["event"], new=test)
    concordance = _concordance(np.tile(peer["score"], REPEATS), later)
    return found | {"`cv.glmnet`": {"seconds": peer["seconds"][0], "concordance": concordance}}


def simulated(title: str, X: Array, effect_scale: float) -> str:
    for engine in ("auto", "gamp"):  # Loads the compiled kernels.
        bs.GAMPSurvival(engine=engine).fit(X, follow_up(np.random.default_rng(0), X[:, 0]))
    studies, rows = [], []
    for seed in range(STUDIES):
        studies.append(_study(X, effect_scale, seed))
        print(title, seed, json.dumps(studies[-1], default=float), file=sys.stderr, flush=True)
    for method in studies[0]:
        each = pd.DataFrame([study[method] for study in studies if method in study])
        total, mean, selection = each.sum(), each[:PEER_STUDIES].mean(), ["", "", ""]
        if "sets" in each:
            sets = f"{total['true sets']:.0f}/{total['sets']:.0f}"
            selection = [f"{total['selected']:.0f}", f"{each['false'].mean():.1%}", sets]
        rows.append([method, *selection, f"{mean['concordance']:.3f}", f"{mean['seconds']:.2f}"])
    header = [f"Selected at `fdr={FDR}`", "False share", "True sets", "Concordance", "Seconds"]
    return table([title, *header], rows)


def on_genotypes(data: Path) -> str:
    return simulated("Genotypes", genotypes(data), 0.4)


def on_microarray(data: Path) -> str:
    return simulated("Lymphoma", scale(many_classes(data, "lymphoma")[0]), 1.0)


def growth(data: Path) -> str:
    rng, rows = np.random.default_rng(0), []
    for n in (1000, 1000, 10_000, 100_000):  # The first loads the compiled kernels.
        X = rng.standard_normal((n, 50))
        y, row = follow_up(rng, X[:, :EFFECTS].sum(axis=1) / 2), []
        for engine in ("auto", "gamp"):
            model = bs.GAMPSurvival(engine=engine, n_jobs=1)
            peak, seconds = with_peak_memory(partial(_seconds, partial(model.fit, X, y)))
            row += [f"{seconds:.2f}" + " (not converged)" * (not model.converged_)]
            row += [f"{peak / 1e6:.0f}"]
        rows.append([f"{y['event'].sum():,}", *row])
    header = ["`auto`, seconds", "`auto`, MB", "`gamp`, seconds", "`gamp`, MB"]
    return table(["Events, with 50 features", *header], rows[1:])


PARTS = {part.__name__: part for part in (against_coxph, on_genotypes, on_microarray, growth)}


def run(data: Path, parts: tuple[str, ...] = tuple(PARTS)) -> str:
    if not (has_r("survival") and has_r("glmnet")):
        return "Not measured: it needs Rscript on the PATH, with survival and glmnet."
    warnings.simplefilter("ignore")
    return "\n\n".join(PARTS[name](data) for name in parts)


if __name__ == "__main__":  # python -m benchmarks.survival FOLDER [PART ...]
    print(run(Path(sys.argv[1]), tuple(sys.argv[2:] or PARTS)))
