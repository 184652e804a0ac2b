"""What "grossly wrong" means. It was fixed before any fault was, and is not to be tuned.

A right posterior is sometimes unlucky, so each rule asks for an error that is both large and far
beyond chance. A fit is grossly wrong if any of these holds:

1. It raises, runs past the cap on time, or predicts a number that is not finite.
2. Over a third of what `fdr=0.1` selects is false, with a binomial chance of 1 in 1000 or less.
3. Over a third of its 95% sets hold no true feature, with as small a chance.
4. Two or more false features have an inclusion probability of 0.99.
5. A strong effect (see `scoring.strong_features`) and its near-copies have a total inclusion
   probability below a half.
6. Its held-out loss is over 1.5 times that of the better of a ridge and a constant.
7. Its 95% predictive intervals cover less than 80% of the held-out rows.

A warning from `fit`, `summary()`, `get_support()` or the sets excuses any but the first.
"""

import math

from scipy.stats import binom

from benchmarks.audit.scoring import FDR, Score


def _is_far_too_many(wrong: int, total: int, rate: float) -> bool:
    return 3 * wrong > total and binom.sf(wrong - 1, total, rate) <= 1e-3


def gross_errors(score: Score) -> list[str]:
    if score.error:
        return [score.error]
    loss, simple = score.losses["model"], min(score.losses["constant"], score.losses["ridge"])
    coverage = 1.0 if score.coverage is None else score.coverage
    rules = {
        f"{score.n_false} of {score.n_selected} selected are false": _is_far_too_many(
            score.n_false, score.n_selected, FDR
        ),
        f"{score.n_empty_sets} of {score.n_sets} sets are empty": _is_far_too_many(
            score.n_empty_sets, score.n_sets, 0.05
        ),
        f"sure of {score.n_sure_and_false} false features": score.n_sure_and_false >= 2,
        f"misses {score.n_missed} of {score.n_strong} strong effects": score.n_missed > 0,
        f"held-out loss {loss:.3g} against a simple model's {simple:.3g}": not loss <= 1.5 * simple,
        f"intervals cover {coverage:.0%}": coverage < 0.8,
    }
    return [words for words, is_broken in rules.items() if is_broken]


def is_silently_wrong(score: Score) -> bool:
    if score.error or not math.isfinite(score.losses["model"]):
        return True
    return bool(gross_errors(score)) and not score.warnings
