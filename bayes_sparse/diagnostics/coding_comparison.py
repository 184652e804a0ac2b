"""Discrepancies between two posteriors of a coding model."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics.comparison import Gap, Labeller, row_labels
from bayes_sparse.diagnostics.report import Check
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.tracing import Point


def compare_coding(
    coding: RecognisedCoding, fast: Point, mcmc: Point, chains: int, labeller: Labeller
) -> tuple[pd.DataFrame, list[Check]]:
    """Variational EM is judged on its means alone. Its spreads are in the table."""

    def gap(ours: Array, theirs: Array) -> Gap:
        return Gap.between(ours.reshape(len(ours), -1), theirs.reshape(chains, -1, theirs[0].size))

    names = (str(coding.term.rate), coding.term.site, *coding.roles.hyperparameters)
    tables = [gap(fast[name], mcmc[name]).table(row_labels(name, labeller(name))) for name in names]
    their_rates = coding.rates(mcmc)
    ours, theirs = coding.rates(fast).mean(axis=0), their_rates.mean(axis=0)
    # Atoms in use have low rates and the others high ones. An engine may err on either half alone.
    halves = np.array_split(np.log(ours / theirs)[theirs.argsort()], min(2, len(ours)))
    checks = [Check("median log ratio of rates", max(abs(np.median(h)) for h in halves), 0.4, 0.8)]
    if len(ours) > 2:
        noise = _disorder(*(half.mean(axis=0) for half in np.array_split(their_rates, 2))) / 2
        disorder = max(_disorder(ours, theirs) - noise, 0.0)
        checks.append(Check("1 − rank correlation of rates", disorder, 0.1, 0.2))
    codes = coding.codes(fast), coding.codes(mcmc)
    for name, part, limit in (
        ("codes", gap(*codes), 0.08),
        ("reconstruction", gap(*(each @ coding.dictionary for each in codes)), 0.03),
    ):
        excess = max(np.sum(part.size**2 - part.noise**2), 0.0)
        error = np.sqrt(excess / max(np.sum(part.mcmc_mean**2), 1e-300))
        checks.append(Check(f"relative error of {name}", error, limit, 2 * limit))
    return pd.concat(tables), checks


def _disorder(a: Array, b: Array) -> float:
    return float(1 - np.corrcoef(rankdata(a, "ordinal"), rankdata(b, "ordinal"))[0, 1])
