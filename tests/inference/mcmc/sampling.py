"""Running the sampler with moves of the test's choosing, in place of the policy's."""

from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import Expand, Sample
from bayes_sparse.fitting.solve import situation_of, solve
from bayes_sparse.fitting.steps import Work

MOVES = ("rows", "sums", "some sums")


def sampled(regression, iterations, moves, tempered=False):
    options = Options("gibbs", max_iter=iterations, draws=2000)
    if (situation := situation_of(regression, options)).scales_cost is not None:
        return solve(regression, options)
    work = Work(regression, options, situation)
    if moves != "rows":
        most = max(2, regression.model.terms[0].size // 2) if moves == "some sums" else None
        work.take(Expand(most, 1.0))
    work.take(Sample(moves != "rows", moves != "sums", tempered, iterations, 0.0))
    return work.drawn()
