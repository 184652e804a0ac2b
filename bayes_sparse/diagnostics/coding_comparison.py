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
    """`fast` and `mcmc` are flat draws. The spread of the rates is in the table, and not judged.

    Open dictionaries can be permuted, so then only the reconstruction can be judged.
    """

    def gap(ours: Array, theirs: Array) -> Gap:
        by_chain = theirs.reshape(chains, -1, theirs[0].size)
        return Gap.between(ours.reshape(1, len(ours), -1), by_chain, ranked=False)

    sites = coding.sites
    gaps = {
        name: gap(fast[name], mcmc[name])
        for name in (sites.rates, sites.codes, *sites.hyperparameters)
    }
    table = pd.concat([part.table(row_labels(name, labeller(name))) for name, part in gaps.items()])
    rebuilt = gap(coding.reconstruction(fast), coding.reconstruction(mcmc))
    checks = _of_means_and_spreads("reconstruction", rebuilt, 0.03)
    if sites.dictionary:
        return table, checks
    codes = gaps[sites.codes]
    if not coding.is_centred or sites.hyperparameters:
        codes = gap(coding.codes(fast), coding.codes(mcmc))
    rates = (coding.rates(draws).reshape(len(draws[sites.rates]), -1) for draws in (fast, mcmc))
    return table, [*_of_rates(*rates), *_of_means_and_spreads("codes", codes, 0.08), *checks]


def _of_rates(fast: Array, mcmc: Array) -> list[Check]:
    ours, theirs = fast.mean(axis=0), mcmc.mean(axis=0)
    # Atoms in use have low rates and the others high ones. An engine may err on either half alone.
    halves = np.array_split(np.log(ours / theirs)[theirs.argsort()], min(2, len(ours)))
    checks = [Check("median log ratio of rates", max(abs(np.median(h)) for h in halves), 0.4, 0.8)]
    if len(ours) > 2:
        noise = sum(
            _disorder(*(h.mean(axis=0) for h in np.array_split(d, 2))) for d in (fast, mcmc)
        )
        disorder = max(_disorder(ours, theirs) - noise / 2, 0.0)
        checks.append(Check("1 − rank correlation of rates", disorder, 0.1, 0.2))
    return checks


def _of_means_and_spreads(name: str, gap: Gap, limit: float) -> list[Check]:
    excess = max(np.sum(gap.size**2 - gap.noise**2), 0.0)
    error = np.sqrt(excess / max(np.sum(gap.mcmc_mean**2), 1e-300))
    varies = gap.mcmc_sd > 0
    with np.errstate(divide="ignore"):
        ratio = np.exp(abs(np.median(np.log(gap.fast_sd[varies] / gap.mcmc_sd[varies]))))
    return [
        Check(f"relative error of {name}", error, limit, 2 * limit),
        Check(f"median ratio of deviations of {name}", ratio, 1.25, 1.5),
    ]


def _disorder(a: Array, b: Array) -> float:
    return float(1 - np.corrcoef(rankdata(a, "ordinal"), rankdata(b, "ordinal"))[0, 1])
