"""Every prior and likelihood, under the name that estimators and the command line know it by.

`bayes_sparse.models`, the estimators and model files all learn of a class from here.
"""

from bayes_sparse.models.component import Component
from bayes_sparse.models.likelihoods import (
    cox,
    gaussian_noise,
    hinge,
    logistic,
    multinomial,
    negative_binomial,
    ordinal,
    poisson,
    probit,
    student_t,
)
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors import (
    bernoulli_gaussian,
    bernoulli_gaussian_mixture,
    bernoulli_laplace,
    elastic_net,
    gamma_laplace,
    gaussian,
    horseshoe,
    laplace,
)
from bayes_sparse.models.priors.base import Prior

PRIORS: dict[str, Prior] = {
    "bernoulli-gaussian": bernoulli_gaussian.BernoulliGaussian(),
    "bernoulli-gaussian-mixture": bernoulli_gaussian_mixture.BernoulliGaussianMixture(),
    "bernoulli-laplace": bernoulli_laplace.BernoulliLaplace(),
    "laplace": laplace.Laplace(),
    "gaussian": gaussian.Gaussian(),
    "elastic-net": elastic_net.ElasticNet(),
    "gamma-laplace": gamma_laplace.GammaLaplace(),
    "horseshoe": horseshoe.Horseshoe(),
}
LIKELIHOODS: dict[str, Likelihood] = {
    "probit": probit.Probit(),
    "logistic": logistic.Logistic(),
    "logistic-bound": logistic.Logistic(bound=True),
    "hinge": hinge.Hinge(),
    "gaussian": gaussian_noise.GaussianNoise(),
    "student-t": student_t.StudentT(),
    "poisson": poisson.Poisson(),
    "negative-binomial": negative_binomial.NegativeBinomial(),
    "multinomial": multinomial.Multinomial(),
    "ordinal": ordinal.Ordinal(),
    "cox": cox.Cox(),
}


def classes() -> dict[str, type[Component]]:
    return {type(part).__name__: type(part) for part in (*PRIORS.values(), *LIKELIHOODS.values())}
