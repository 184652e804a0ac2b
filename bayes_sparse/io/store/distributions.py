"""The NumPyro distributions that a model file may hold, as hyperpriors."""

from typing import TYPE_CHECKING

from bayes_sparse.io.dataset import quoted

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# Each is rebuilt by calling its class with these attributes.
PARAMETERS = {
    **dict.fromkeys(("Beta", "Kumaraswamy"), ("concentration1", "concentration0")),
    **dict.fromkeys(("Gamma", "InverseGamma"), ("concentration", "rate")),
    **dict.fromkeys(("Normal", "LogNormal", "Cauchy"), ("loc", "scale")),
    **dict.fromkeys(("HalfNormal", "HalfCauchy"), ("scale",)),
    **dict.fromkeys(("Uniform", "LogUniform"), ("low", "high")),
    "Chi2": ("df",),
    "Dirichlet": ("concentration",),
    "Exponential": ("rate",),
    "Pareto": ("scale", "alpha"),
    "StudentT": ("df", "loc", "scale"),
    "Weibull": ("scale", "concentration"),
    "FoldedDistribution": ("base_dist",),
    "LeftTruncatedDistribution": ("base_dist", "low"),
    "TwoSidedTruncatedDistribution": ("base_dist", "low", "high"),
}


def parameters_of(value: object) -> dict[str, object] | None:
    """What rebuilds the value, if it is exactly one of these distributions."""
    name = type(value).__name__
    if name not in PARAMETERS or not type(value).__module__.startswith("numpyro.distributions."):
        return None
    return {parameter: getattr(value, parameter) for parameter in PARAMETERS[name]}


def build(name: str, parameters: dict[str, object]) -> "Distribution":
    if name not in PARAMETERS or set(parameters) != set(PARAMETERS[name]):
        raise ValueError(f"it names a distribution, {quoted(name)}, that model files cannot hold.")
    from numpyro import distributions

    from bayes_sparse._runtime.precision import double_precision

    try:
        with double_precision():
            return getattr(distributions, name)(**parameters, validate_args=True)
    except AssertionError as error:
        raise ValueError(f"its {name} distribution is damaged.") from error
