"""Models whose priors tie weights together, or whose predictors are products, in two spellings."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import nn
from numpyro import deterministic, factor, sample
from numpyro.contrib.control_flow import scan

from benchmarks.gallery import tables
from benchmarks.gallery.models import Case, normal, on, predictor, varying


def positive(name, scale=1.0):
    return sample(name, dist.HalfNormal(scale))


def flat(name, n):
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), (n,)))


@on(tables.first_answers)
def sum_to_zero(X, person, y, other):
    spread, n = positive("spread"), person.max() + 1
    if other:
        raw = normal("raw", [n], spread)
        effect = deterministic("effect", raw - raw.mean())
    else:
        effect = sample("effect", dist.ZeroSumNormal(spread, (n,)))
    sample("y", dist.Bernoulli(logits=predictor(X, False) + effect[person]), obs=y)


@on(tables.houses_by_year)
def random_walk(X, year, y, other):
    step, n = positive("step", 0.2), year.max() + 1
    if other:
        trend = sample("trend", dist.GaussianRandomWalk(step, int(n)))
    else:
        trend = deterministic("trend", step * jnp.cumsum(normal("raw", [n])))
    sample("y", dist.Normal(predictor(X, False) + trend[year], positive("sigma")), obs=y)


@on(tables.houses_built)
def autoregression(y, other):
    rho, step = sample("rho", dist.Uniform(-1, 1)), positive("step")

    def transition(before, _):
        now = sample("state", dist.Normal(rho * before, step))
        return now, now

    if other:
        state = scan(transition, 0.0, None, length=len(y))[1]
    else:
        state = flat("state", len(y))
        shocks = jnp.append(state[0], state[1:] - rho * state[:-1])
        factor("series", dist.Normal(0, step).log_prob(shocks).sum())
    sample("y", dist.Poisson(jnp.exp(normal("mean", loc=2.5) + state)), obs=y)


@on(tables.concrete)
def penalised_spline(X, basis, y, other):
    n, bend = basis.shape[1], sample("bend", dist.LogNormal(-2, 0.5))
    curve = normal("curve", [n], 3.0)
    if other:
        second = np.diff(np.eye(n), 2, axis=0)
        penalty = curve @ (second.T @ second) @ curve
        factor("smooth", -0.5 * penalty / bend**2 - (n - 2) * jnp.log(bend))
    else:
        factor("smooth", dist.Normal(0, bend).log_prob(jnp.diff(curve, 2)))
    z = basis @ curve + X @ normal("w", [X.shape[1]])
    sample("y", dist.Normal(z, positive("sigma")), obs=y)


@on(tables.houses_on_a_grid)
def conditional_autoregression(X, square, near, y, other):
    rho, precision = sample("rho", dist.Beta(2, 2)), sample("precision", dist.Gamma(2, 0.2))
    if other:
        field, degree = flat("field", len(near)), near.sum(axis=1)
        spectrum = np.linalg.eigvalsh(near / np.sqrt(np.outer(degree, degree)))
        square_form = jnp.sum(degree * field**2) - rho * (field @ near @ field)
        log_determinant = len(near) * jnp.log(precision) + jnp.log1p(-rho * spectrum).sum()
        factor("prior", 0.5 * (log_determinant - precision * square_form))
    else:
        field = sample("field", dist.CAR(0.0, rho, precision, near))
    sample("y", dist.Normal(predictor(X, False) + field[square], positive("sigma")), obs=y)


@on(tables.houses_on_a_grid)
def intrinsic_autoregression(X, square, near, y, other):
    spread, field = positive("spread"), normal("field", [len(near)], 3.0)
    if other:
        roughness = field @ (np.diag(near.sum(axis=1)) - near) @ field
    else:
        one, two = np.nonzero(np.triu(near))
        roughness = jnp.sum((field[one] - field[two]) ** 2)
    factor("smooth", -0.5 * roughness / spread**2 - (len(near) - 1) * jnp.log(spread))
    z = X @ normal("w", [X.shape[1]]) + field[square]
    sample("y", dist.Normal(z, positive("sigma")), obs=y)


@on(tables.houses_with_categories)
def r2d2(X, y, other):
    n, sigma, r2 = X.shape[1], positive("sigma"), sample("r2", dist.Beta(2, 2))
    shares = sample("shares", dist.Dirichlet(np.full(n, 0.5)))
    w = varying("w", 0, sigma * jnp.sqrt(shares * r2 / (1 - r2)), n, other)
    sample("y", dist.Normal(normal("intercept") + X @ w, sigma), obs=y)


@on(tables.answers)
def item_response(person, item, y, other):
    n = item.max() + 1
    ability, difficulty = normal("ability", [person.max() + 1]), normal("difficulty", [n], 2.0)
    if other:
        slope = deterministic("slope", jnp.exp(0.5 * normal("raw", [n])))
        logits = slope[item] * ability[person] - (slope * difficulty)[item]
    else:
        slope = sample("slope", dist.LogNormal(0, 0.5).expand([n]))
        logits = slope[item] * (ability[person] - difficulty[item])
    sample("y", dist.Bernoulli(logits=logits), obs=y)


@on(tables.answers)
def crossed_logistic(person, item, y, other):
    z = normal("intercept", scale=2)
    for name, index in {"person": person, "item": item}.items():
        z += varying(name, 0, positive(f"{name}_spread", 2), index.max() + 1, not other)[index]
    sample("y", dist.Bernoulli(logits=z), obs=y)


@on(tables.first_ratings)
def crossed_and_nested(student, lecturer, department, service, y, other):
    z = normal("intercept", loc=3, scale=2) + normal("slope") * service
    for name, index in {"student": student, "lecturer": lecturer, "department": department}.items():
        z += varying(name, 0, positive(f"{name}_spread"), index.max() + 1, other)[index]
    sample("y", dist.Normal(z, positive("sigma", 2)), obs=y)


@on(tables.first_visits)
def noisy_predictor(X, x, y, other):
    true = varying("true", normal("mean"), positive("spread"), len(x), not other)
    sample("x", dist.Normal(true, 0.5), obs=x)
    z = predictor(X, False) + normal("slope") * true
    sample("y", dist.Normal(z, positive("sigma")), obs=y)


@on(tables.visits_with_gaps)
def predictor_with_gaps(X, x, y, other):
    gaps, prior = np.isnan(x), dist.Normal(normal("mean"), positive("spread"))
    sample("x", prior, obs=x[~gaps])
    guess = sample("guess", prior.expand([gaps.sum()]))
    if other:
        filled = jnp.where(gaps, guess[np.maximum(np.cumsum(gaps) - 1, 0)], np.nan_to_num(x))
    else:
        filled = jnp.asarray(np.nan_to_num(x)).at[np.flatnonzero(gaps)].set(guess)
    z = predictor(X, False) + normal("slope") * filled
    sample("y", dist.Normal(z, positive("sigma")), obs=y)


@on(tables.seizures_by_patient)
def gamma_frailty(X, y, subject, other):
    shape, n = sample("shape", dist.Gamma(2, 0.5)), subject.max() + 1
    if other:
        frailty = deterministic("frailty", sample("raw", dist.Gamma(shape).expand([n])) / shape)
    else:
        frailty = sample("frailty", dist.Gamma(shape, shape).expand([n]))
    sample("y", dist.Poisson(frailty[subject] * jnp.exp(predictor(X, False))), obs=y)


@on(tables.recurrences)
def cox(X, time, event, other):
    z = X @ normal("w", [X.shape[1]])
    if other:
        at_risk = time >= time[event == 1, None]
        factor("partial", z[event == 1] - nn.logsumexp(jnp.where(at_risk, z, -jnp.inf), axis=1))
    else:
        last = np.searchsorted(-time, -time, "right") - 1  # Breslow's rule for ties.
        factor("partial", jnp.sum(event * (z - jnp.log(jnp.cumsum(jnp.exp(z)))[last])))


ALL_RATINGS = Case(crossed_and_nested, tables.ratings)
