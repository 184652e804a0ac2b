import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from bayes_sparse.ppl.hyperprior import hyperprior


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dist.Beta(1.5, 20.0), stats.beta(1.5, 20)),
        (dist.Gamma(3.0, 2.0), stats.gamma(3, scale=0.5)),
        (dist.HalfCauchy(2.0), stats.halfcauchy(scale=2)),
        (dist.LogNormal(1.0, 0.5), stats.lognorm(0.5, scale=np.e)),
        (dist.Uniform(0.1, 0.4), stats.uniform(0.1, 0.3)),
        (dist.TruncatedNormal(1.0, 2.0, low=0.0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_hyperprior_is_the_density_of_its_position(ours, theirs):
    position, program = np.linspace(-3, 3, 13), hyperprior(ours)
    value, log_density = program([position])
    slope = (program([position + 1e-6])[0] - program([position - 1e-6])[0]) / 2e-6
    np.testing.assert_allclose(log_density, theirs.logpdf(value) + np.log(slope), atol=1e-5)


def test_a_vector_is_no_hyperprior():
    with pytest.raises(ValueError, match="one real number"):
        hyperprior(dist.Dirichlet(np.ones(3)))
