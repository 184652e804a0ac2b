"""What is done with a NumPyro function: which form is solved, and when NUTS takes over.

Each function is pure. Costs are predicted seconds of one core.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from bayes_sparse.fitting.integration import MOST_INTEGRATED
from bayes_sparse.fitting.policy.regression import SCALES_PATIENCE

HIERARCHY, INDEPENDENT = "hierarchy", "independent"

# An approximation is made at each point of a lattice, which grows so much with each hyperparameter.
_LATTICE_GROWTH = 5.0
# With more latent numbers NUTS needs many minutes, and will not do what our sampler could not.
_MOST_FOR_NUTS = 2000
# NumPyro runs the whole model once for each indicator, in every iteration.
_MOST_INDICATORS = 300
# NumPyro's default run, measured on the gallery: compiling, then 4 × 1500 iterations. A model that
# is hard for our sampler takes it trees of depth 6 or more.
_NUTS_COMPILING, _NUTS_GRADIENTS = 6.0, 6000 * 63
_PER_GRADIENT, _PER_OPERATION = 1.5e-5, 1e-9
# Nobody waits for this much, so it goes into draws beyond those that mixing needs: ArviZ will be
# asked for quantiles, which are noisier than means.
_SPARE_SECONDS, _USUAL_DRAWS = 0.4, 1000
# A predictive or pointwise group of this many numbers takes up to a third of a second.
_MOST_POINTWISE = 2_500_000


class Form(NamedTuple):
    """What reading a function in one form found."""

    is_refused: bool = False
    seconds: float = 0.0  # For a hierarchy: its sampler's predicted cost.
    hides_scales: bool = False  # For independent priors: whether local scales are integrated out.
    hyperparameters: int = 0  # For independent priors: the sampled numbers that are no weights.


class Size(NamedTuple):
    """Of a function, as NumPyro's samplers would meet it."""

    latent_numbers: int
    indicators: int
    operations: int  # In one evaluation.


class Step(NamedTuple):
    """To refuse is to give the reason why that form was refused."""

    action: Literal["read", "solve", "refuse"]
    form: str


def next_step(method: str, has_indicators: bool, forms: Mapping[str, Form]) -> Step:
    """From the forms that have been read so far."""
    is_approximate = method not in SCALES_PATIENCE
    # Only the sampler of independent priors integrates a weight out as it switches it.
    order = (INDEPENDENT, HIERARCHY) if has_indicators else (HIERARCHY, INDEPENDENT)
    first, second = (INDEPENDENT, None) if is_approximate else order
    if first not in forms:
        return Step("read", first)
    is_dear = first == HIERARCHY and not suits_the_sampler(forms[first].seconds, method)
    if not (forms[first].is_refused or is_dear):
        return Step("solve", first)
    if second is None:
        return Step("refuse", first)
    if second not in forms:
        return Step("read", second)
    if forms[first].is_refused:
        # A hierarchy is the more general form, so its reason is the one that applies.
        return Step("refuse", HIERARCHY) if forms[second].is_refused else Step("solve", second)
    return Step(
        "solve", second if _is_worth_leaving(forms[first], forms[second], method) else first
    )


def _is_worth_leaving(hierarchy: Form, independent: Form, method: str) -> bool:
    """Whether a dear hierarchy is better solved as independent priors, perhaps approximately."""
    # With local scales integrated out, a prior has a peak too sharp for the other engines.
    if independent.is_refused or independent.hides_scales:
        return False
    lattice = _LATTICE_GROWTH ** max(independent.hyperparameters - 1, 0)
    is_integrable = independent.hyperparameters <= MOST_INTEGRATED
    return is_integrable and not suits_the_sampler(hierarchy.seconds / lattice, method)


def suits_the_sampler(seconds: float, method: str) -> bool:
    """Whether to sample a hierarchy of this cost, even if its priors are independent."""
    return seconds <= SCALES_PATIENCE[method]


def nuts_seconds(method: str, size: Size, seconds_left: float) -> float:
    """What NumPyro would take, or infinity if it is no alternative.

    NumPyro switches an indicator no better than we do, so it is no remedy for chains with them.
    """
    sampling = _NUTS_GRADIENTS * (_PER_GRADIENT + _PER_OPERATION * size.operations)
    is_beyond_it = size.indicators or size.latent_numbers > _MOST_FOR_NUTS
    if method != "auto" or is_beyond_it or sampling > seconds_left:
        return float("inf")
    return _NUTS_COMPILING + sampling


def hands_over(spent: float, remaining: float, by_nuts: float) -> bool:
    """Whether our sampler gives way to NUTS, with this much work done and this much foreseen.

    It does once it would take longer in all, unless it is so near its end that NUTS would not pay.
    """
    return by_nuts < float("inf") and remaining > max(by_nuts - spent, by_nuts / 2)


def reference_is_ours(latent_numbers: int, indicators: int) -> bool:
    """Whether `validate` must judge by our sampler, since NumPyro's would not finish."""
    return latent_numbers > _MOST_FOR_NUTS or indicators > _MOST_INDICATORS


def spare_draws(seconds_for_each: float) -> int:
    """The least that each chain of the spike-and-slab sampler keeps for `infer`."""
    return int(min(_SPARE_SECONDS / seconds_for_each, _USUAL_DRAWS))


def draws_beside_rows(chains: int, observations: int) -> int:
    """What each chain keeps if every draw brings a number for each observation.

    Spare draws are then no longer free. PSIS-LOO wants a thousand in all (Vehtari et al. 2024).
    """
    affordable = min(_MOST_POINTWISE // (chains * max(observations, 1)), _USUAL_DRAWS)
    return max(affordable, -(-_USUAL_DRAWS // chains))


class Remedies(NamedTuple):
    reparameterise: bool
    shorten_steps: bool


def nuts_remedies(is_reference: bool, converged: bool, divergences: int) -> Remedies:
    """What else NUTS should try after its first draws. Each remedy costs a whole run.

    A reference must be beyond doubt. Otherwise a converged run is kept, with a warning of any
    divergences, so that `infer` takes no longer than plain NUTS.
    """
    is_doubted = not converged or (is_reference and divergences > 0)
    return Remedies(is_doubted, is_doubted and divergences > 0)
