"""Models as users write them: some that a fast engine solves, and some that only look that way."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr, ndtr
from numpyro import deterministic, handlers, plate, sample

M, N = 60, 6
_rng = np.random.default_rng(0)
X = _rng.normal(size=(M, N))
SCORE = X @ np.array([1.2, -0.9, 0, 0, 0, 0.3])
LABELS = (SCORE + _rng.normal(size=M) > 0).astype(int)
REALS = SCORE + 0.5 + 0.7 * _rng.normal(size=M)
EXPOSURE = _rng.uniform(0.5, 4, M)
COUNTS = _rng.poisson(EXPOSURE * np.exp(0.5 * SCORE))
POSITIVES = _rng.gamma(4, np.exp(0.4 * SCORE) / 4)
TRIALS = _rng.integers(1, 9, M)
SUCCESSES = _rng.binomial(TRIALS, 1 / (1 + np.exp(-SCORE)))
GROUP = np.arange(N) // 2

SUPPORTED, HIERARCHIES, NEAR_MISSES, ALMOST = {}, {}, {}, {}


def supported(*args, **kwargs):
    def register(model):
        SUPPORTED[model.__name__] = (model, args, kwargs)
        return model

    return register


def near_miss(site, y=LABELS):
    """`site` is the one that the refusal must name."""

    def register(model):
        NEAR_MISSES[model.__name__] = (model, (X, y), site)
        return model

    return register


def hierarchy(y=LABELS):
    """For the sampler alone."""

    def register(model):
        HIERARCHIES[model.__name__] = (model, (X, y), {})
        return model

    return register


def almost(closed_form):
    """A model that must not be taken for this prior or likelihood."""

    def register(model):
        ALMOST[model.__name__] = (model, closed_form)
        return model

    return register


def normal_weights(name="w"):
    return sample(name, dist.Normal(0, 1).expand([N]).to_event(1))


def bernoulli(z, y):
    sample("y", dist.Bernoulli(logits=z), obs=y)


@supported(X, LABELS)
def plates_and_probit_logits(X, y=None):
    with plate("gene", X.shape[1]):
        gamma = sample("gamma", dist.Bernoulli(0.3))
        beta = sample("beta", dist.Normal(0, 1.5))
    z = X @ deterministic("effect", gamma * beta) + sample("bias", dist.Normal(0, 2))
    with plate("patient", len(X)):
        sample("outcome", dist.Bernoulli(logits=log_ndtr(z) - log_ndtr(-z)), obs=y)


@supported(features=X.astype(np.float32), labels=LABELS.astype(bool))
def keywords_float32_and_probs(*, features, labels):
    on = sample("on", dist.Bernoulli(logits=-jnp.ones(N)).to_event(1))
    raw = sample("raw", dist.Normal(jnp.zeros(N), 1).to_event(1))
    z = jnp.einsum("ij,j->i", features, jnp.where(on, 2 * raw, 0))
    sample("obs", dist.Bernoulli(probs=jax.scipy.stats.norm.cdf(z)).to_event(1), obs=labels)


@supported()
def closure_and_laplace():
    w = sample("w", dist.Laplace(0, 0.7), sample_shape=(N,))
    sample("y", dist.Bernoulli(probs=jax.nn.sigmoid(jnp.dot(X, w))), obs=LABELS)


@supported(pd.DataFrame(X, columns=list("abcdef")), pd.Series(REALS))
def pandas_and_unknown_noise(table, target):
    w = sample("w", dist.Normal(0.2, np.linspace(0.5, 2, N)))
    mean = sample("b", dist.Normal(1, 3)) + table @ w
    sample("target", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=target)


@supported(X, COUNTS, exposure=EXPOSURE)
def poisson_with_exposure(X, y, exposure):
    z = (X * normal_weights()).sum(-1) + sample("b", dist.Normal(0, 5))
    sample("count", dist.Poisson(exposure * jnp.exp(z)), obs=y)


@supported(X, LABELS)
def student_prior_with_offset(X, y):
    w = sample("w", dist.StudentT(3, 0, 0.5).expand([N]))
    bernoulli(w @ X.T + 0.3 * X[:, 0] ** 2 - 0.4, y)


@supported(X, REALS)
def gamma_laplace_centred(X, y):
    with plate("feature", N):
        w = sample("w", dist.Laplace(0, 2 / sample("lam", dist.Gamma(3, 1))))
    sample("y", dist.Normal(X @ w, 0.9), obs=y)


@supported(X, LABELS)
def non_centred_scale_hyperprior(X, y):
    w = deterministic("w", sample("tau", dist.HalfCauchy(1)) * normal_weights("raw"))
    bernoulli(X @ w + sample("b", dist.Cauchy(0, 2.5)), y)


@supported(X, LABELS)
def sparsity_hyperprior(X, y):
    included = sample("included", dist.Bernoulli(sample("pi", dist.Beta(1, 3))).expand([N]))
    bernoulli(X @ (included * sample("slab", dist.Laplace(jnp.zeros(N), 1))), y)


@supported(X, REALS)
def robust_regression(X, y):
    sample("y", dist.StudentT(4, X @ normal_weights() + 0.5, 0.6), obs=y)


@supported(X, SUCCESSES, TRIALS)
def binomial_with_scalar_sites(X, y, trials):
    z = sum(sample(f"b{j}", dist.Normal(0, 2)) * X[:, j] for j in range(3))
    sample("y", dist.Binomial(trials, logits=z), obs=y)


@supported(X, REALS)
def positive_weights_and_known_errors(X, y):
    up = sample("up", dist.HalfNormal(2).expand([2]))
    rest = sample("rest", dist.Uniform(-2, np.arange(1.0, 5)))
    mean = X[:, [0, 5]] @ up + X[:, 1:5] @ rest
    sample("y", dist.Normal(mean, np.linspace(0.6, 1.2, len(X))), obs=y)


@supported(X, LABELS)
def gamma_laplace_non_centred(X, y):
    rate = sample("rate", dist.Gamma(2.0, np.linspace(1, 2, N)))
    bernoulli(X @ (sample("unit", dist.Laplace().expand([N])) / rate), y)


@supported(X, REALS)
def inverse_gamma_laplace(X, y):
    scale = sample("scale", dist.InverseGamma(3, 2).expand([N]))
    sample("y", dist.Normal(X @ sample("w", dist.Laplace(0, scale)), 0.9), obs=y)


@supported(X, COUNTS, EXPOSURE)
def negative_binomial(X, y, exposure):
    mean = jnp.exp(X @ normal_weights() + np.log(exposure))
    sample("y", dist.NegativeBinomial2(mean, sample("k", dist.Gamma(4, 0.5))), obs=y)


@supported(X, POSITIVES)
def gamma_regression(X, y):
    shape = sample("shape", dist.LogNormal(1, 1))
    sample("y", dist.Gamma(shape, shape / jnp.exp(X @ normal_weights())), obs=y)


@supported(X, REALS)
def vague_precisions(X, y):
    precision = sample("precision", dist.Gamma(0.001, 0.001))
    w = sample("w", dist.Normal(0, precision**-0.5).expand([N]))
    sample("y", dist.Normal(X @ w, jnp.exp(sample("log_sigma", dist.Normal()))), obs=y)


@supported(X, LABELS[:, None])
def column_vectors_and_cauchy_slab(X, y):
    included = sample("included", dist.Bernoulli(np.linspace(0.2, 0.6, N)[:, None]))
    slab = sample("slab", dist.Cauchy(jnp.zeros((N, 1)), 1))
    bernoulli(jax.jit(jnp.matmul)(X * included.T, slab), y)


@supported(X * 1e4, LABELS)
def huge_columns_and_cloglog(X, y):
    w = sample("w", dist.Normal(0, 1e-4).expand([N]))
    sample("y", dist.Bernoulli(probs=1 - jnp.exp(-jnp.exp(X @ w))), obs=y)


@supported(X, LABELS)
def shifted_slab_with_group_indicators(X, y):
    included = sample("included", dist.Bernoulli(np.array([0.3, 0.5, 0.7])))[GROUP[::-1]]
    bernoulli(X @ (included * sample("slab", dist.Normal(0.7, 1).expand([N]))), y)


@supported(X, LABELS)
def horseshoe_at_known_scales(X, y):
    local = sample("local", dist.HalfCauchy(np.ones(N)))
    bernoulli(X @ sample("w", dist.Normal(0, (1 / 4 + 1 / (0.3 * local) ** 2) ** -0.5)), y)


@supported(X, LABELS)
def logit_of_a_probit(X, y):
    bernoulli(jax.scipy.special.logit(ndtr(X @ normal_weights())), y)


@supported(X, REALS)
def transformed_prior_and_laplace_noise(X, y):
    shifted = dist.TransformedDistribution(
        dist.Logistic(jnp.zeros(N), 1), dist.transforms.AffineTransform(0.1, 0.5)
    )
    sample("y", dist.Laplace(X @ sample("w", shifted), 0.6), obs=y)


@supported(X, REALS)
def three_hyperpriors(X, y):
    included = sample("included", dist.Bernoulli(sample("pi", dist.Beta(2, 2))).expand([N]))
    slab = sample("slab", dist.Normal(0, sample("tau", dist.LogNormal(0, 0.5))).expand([N]))
    sample("y", dist.Normal(X @ (included * slab), sample("sigma", dist.Gamma(5, 5))), obs=y)


@hierarchy()
def horseshoe(X, y):
    local = sample("local", dist.HalfCauchy(sample("tau", dist.HalfCauchy(0.5))).expand([N]))
    bernoulli(X @ sample("w", dist.Normal(0, local)), y)


@hierarchy(REALS)
def regularised_horseshoe_in_noise_units(X, y):
    sigma, cap = sample("sigma", dist.HalfNormal(2)), sample("cap", dist.InverseGamma(3, 6))
    wide = (
        sigma * sample("tau", dist.HalfNormal(0.5)) * sample("local", dist.HalfCauchy(np.ones(N)))
    )
    w = normal_weights("raw") * jnp.sqrt(cap * wide**2 / (cap + wide**2))
    sample("y", dist.Normal(X @ w + sample("b", dist.Uniform(-2, 3)), sigma), obs=y)


@hierarchy()
def group_and_own_scales(X, y):
    of_group = sample("of_group", dist.Gamma(2, 2).expand([N // 2]))
    own = jnp.exp(sample("own", dist.Normal(0, 0.7).expand([N])))
    bernoulli(
        X @ sample("w", dist.StudentT(sample("df", dist.Gamma(6, 1)), 0, of_group[GROUP] * own)), y
    )


@hierarchy(COUNTS)
def nested_means(X, y):
    top = sample("top", dist.Normal(0, 0.5))
    spread = sample("spread", dist.HalfNormal(0.4).expand([2]))
    middle = sample("middle", dist.Normal(top, spread[0]).expand([N // 2]))
    w = sample("w", dist.Laplace(middle[GROUP], spread[1]))
    sample("y", dist.NegativeBinomial2(jnp.exp(X @ w / 2), sample("k", dist.Gamma(4, 1))), obs=y)


@hierarchy(REALS)
def correlated_slopes(X, y):
    root = sample("spread", dist.HalfNormal(np.ones(2)))[:, None] * sample("L", dist.LKJCholesky(2))
    u = sample("u", dist.MultivariateNormal(jnp.zeros(2), root @ root.T).expand([2]))[
        np.arange(len(y)) % 2
    ]
    sample("y", dist.Normal(u[:, 0] + u[:, 1] * X[:, 0], 0.8), obs=y)


@hierarchy(SUCCESSES % 3)
def ordinal(X, y):
    prior = dist.TransformedDistribution(
        dist.Normal(jnp.zeros(2)), dist.transforms.OrderedTransform()
    )
    sample("y", dist.OrderedLogistic(X @ normal_weights(), sample("cuts", prior)), obs=y)


@hierarchy(SUCCESSES % 3)
def three_classes_with_indicators(X, y):
    w = sample("w", dist.Normal(0, 1).expand([N, 3])) * sample(
        "on", dist.Bernoulli(0.4).expand([N, 1])
    )
    sample("y", dist.Categorical(logits=X @ w), obs=y)


@hierarchy(POSITIVES)
def censored_beside_a_second_site(X, y):
    w, sigma = normal_weights(), sample("sigma", dist.LogNormal(0, 0.5))
    sample("y", dist.RightCensoredDistribution(dist.LogNormal(X @ w, sigma), X[:, 0] > 0), obs=y)
    with handlers.scale(scale=0.5):
        sample("again", dist.Normal(w[0], sigma), obs=1.0)


@hierarchy(REALS)
def noise_with_its_own_predictor(X, y):
    log_sigma = X[:, :2] @ sample("v", dist.Normal(0, 0.4).expand([2]))
    sample("y", dist.Normal(X @ normal_weights(), jnp.exp(log_sigma)), obs=y)


@near_miss("y")
def squared(X, y):
    bernoulli((X @ normal_weights()) ** 2, y)


@near_miss("w")
def interaction(X, y):
    w = normal_weights()
    bernoulli(X @ w + 0.1 * w[0] * w[1], y)


@near_miss("w")
def signed_multiplier(X, y):
    bernoulli((1 + sample("a", dist.Normal(0, 2))) * (X @ normal_weights()), y)


@near_miss("w")
def hidden_layer(X, y):
    bernoulli(jnp.tanh(X @ sample("w", dist.Normal().expand([N, 4]))) @ np.ones(4), y)


@near_miss("y")
def one_clipped_weight(X, y):
    w = normal_weights()
    bernoulli(X @ w.at[3].set(jnp.minimum(w[3], 4)), y)


@near_miss("included")
def indicator_also_shifts(X, y):
    included = sample("included", dist.Bernoulli(0.3).expand([N]))
    bernoulli(X @ (included * normal_weights()) + 0.1 * included[0], y)


@near_miss("which")
def group_drawn_from_categories(X, y):
    which = sample("which", dist.Categorical(np.ones(3) / 3).expand([N]))
    bernoulli(X @ (which * normal_weights()), y)


@near_miss("w")
def sorted_means(X, y):
    bernoulli(X @ sample("w", dist.Normal(jnp.sort(normal_weights("means")), 1)), y)


@near_miss("w", POSITIVES)
def columns_raised_to_a_sampled_power(X, y):
    power = sample("power", dist.Beta(2, 2))
    sample("y", dist.Normal(np.abs(X) ** power @ normal_weights(), 1), obs=y)


@near_miss("y", POSITIVES)
def support_set_by_the_weights(X, y):
    sample("y", dist.Uniform(0, 10 + jnp.exp(X @ normal_weights())), obs=y)


@almost("Logistic")
def slightly_squared(X, y):
    z = X @ normal_weights()
    bernoulli(z + 1e-4 * z**2, y)


@almost("Logistic")
def clipped_far_out(X, y):
    bernoulli(jnp.clip(X @ normal_weights(), -200, 200), y)


@almost("Logistic")
def scaled(X, y):
    w = normal_weights()
    with handlers.scale(scale=0.5):
        bernoulli(X @ w, y)


@almost("Probit")
def lapse_rate(X, y):
    sample("y", dist.Bernoulli(probs=1e-5 + (1 - 2e-5) * ndtr(X @ normal_weights())), obs=y)


@almost("GaussianNoise")
def exponential_mean(X, y):
    sample("y", dist.Normal(jnp.exp(X @ normal_weights()), 1), obs=y)


@almost("GaussianNoise")
def noise_that_is_not_one_scale(X, y):
    scale = jnp.sqrt(X[:, 0] ** 2 + sample("extra", dist.HalfNormal()) ** 2)
    sample("y", dist.Normal(X @ normal_weights(), scale), obs=y)


@almost("GammaLaplace")
def gamma_as_the_scale(X, y):
    bernoulli(X @ sample("w", dist.Laplace(0, sample("scale", dist.Gamma(2, 1).expand([N])))), y)


@almost("Horseshoe")
def half_cauchy_as_the_variance(X, y):
    bernoulli(X @ (normal_weights() * jnp.sqrt(sample("local", dist.HalfCauchy(np.ones(N))))), y)


@almost("BernoulliGaussian")
def spike_that_is_not_zero(X, y):
    included = sample("included", dist.Bernoulli(0.3).expand([N]))
    bernoulli(X @ sample("w", dist.Normal(0, jnp.where(included, 1, 0.01))), y)
