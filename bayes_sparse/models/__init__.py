"""What is assumed: priors, likelihoods and NumPyro models."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayes_sparse.models.likelihoods.gaussian_noise import GaussianNoise
from bayes_sparse.models.likelihoods.hinge import Hinge
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.models.priors.bernoulli_gaussian_mixture import BernoulliGaussianMixture
from bayes_sparse.models.priors.bernoulli_laplace import BernoulliLaplace
from bayes_sparse.models.priors.elastic_net import ElasticNet
from bayes_sparse.models.priors.gamma_laplace import GammaLaplace
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.models.priors.laplace import Laplace

__all__ = [
    "BernoulliGaussian",
    "BernoulliGaussianMixture",
    "BernoulliLaplace",
    "ElasticNet",
    "GammaLaplace",
    "Gaussian",
    "GaussianNoise",
    "Hinge",
    "Laplace",
    "Logistic",
    "Probit",
    "gamma_laplace_coding",
    "gamma_laplace_glm",
    "sparse_glm",
    "spike_slab_logistic",
    "spike_slab_probit",
    "supervised_sparse_coding",
]

if TYPE_CHECKING:
    from bayes_sparse.models.coding import gamma_laplace_coding, supervised_sparse_coding
    from bayes_sparse.models.glm import (
        gamma_laplace_glm,
        sparse_glm,
        spike_slab_logistic,
        spike_slab_probit,
    )
else:

    def __getattr__(name: str) -> object:  # The model functions load JAX.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "coding" if name.endswith("_coding") else "glm"
        return getattr(import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return __all__
