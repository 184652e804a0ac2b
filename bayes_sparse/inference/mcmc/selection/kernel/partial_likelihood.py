"""Completing a frame under Cox's partial likelihood, in which every row bears on every other."""

from bayes_sparse._runtime import elementary
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.selection.kernel.records import frame_at, rows_at
from bayes_sparse.inference.mcmc.selection.kernel.vectors import fill
from bayes_sparse.models.likelihoods.risk_sets import LEAST_LOG_RISK, sum_backward, sum_forward


def evaluate_by_risk_sets(rows_address: int, state_address: int, frame_address: int) -> None:
    """The likelihood's data are the `event`, `entered` and `left` of `RiskSets`.

    Its scratch holds the number of slots, then their deaths, then room for a number each. The slope
    is exact. The curvature is that given the baseline, which is a little high, and only proposes.
    """
    rows, frame = rows_at(rows_address), frame_at(frame_address)
    likelihood, M = rows.likelihood, rows.M
    event, entered, left = likelihood.data, at(likelihood.data, M), at(likelihood.data, 2 * M)
    count, deaths = int(likelihood.scratch[0]), at(likelihood.scratch, 1)
    z, weight, slope, risk = frame.z, likelihood.weight, frame.slope, frame.curvature
    by_slot, top, found = at(deaths, count), z[0], 0.0
    for i in range(M):
        top = max(top, z[i])
    for i in range(M):
        risk[i] = weight[i] * elementary.exp(max(z[i] - top, LEAST_LOG_RISK))
        found += weight[i] * event[i] * (z[i] - top)
    fill(by_slot, 0.0, count)
    for i in range(M):
        by_slot[int(left[i])] += risk[i]
        if deaths[int(entered[i])]:  # An opening slot's total is not used.
            by_slot[int(entered[i])] -= risk[i]
    sum_backward(by_slot, deaths, count)
    for k in range(count):
        found -= deaths[k] * elementary.log(by_slot[k])
        by_slot[k] = deaths[k] / by_slot[k]
    sum_forward(by_slot, count)
    for i in range(M):
        expected = risk[i] * (by_slot[int(left[i])] - by_slot[int(entered[i])])
        slope[i] = weight[i] * event[i] - expected
        risk[i] = max(expected, event[i] * weight[i] / 16)  # So it promises no row over 8 nats.
    frame.log_likelihood = found
    rows.work[0] += (likelihood.row_cost + 4 * SPARSE_PRODUCT) * (M + count / 2)
