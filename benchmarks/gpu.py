"""The fits of `large` with their passes on whichever device JAX finds, against the processor's."""

import warnings
from functools import partial
from os import cpu_count

import jax
import numpy as np

from benchmarks.harness import table, timed
from benchmarks.large import OUTCOMES, problem, verdict


def run() -> str:
    warnings.simplefilter("ignore")
    (X, outcomes, active), rows = problem(), []
    for name, estimator in OUTCOMES.items():
        y = outcomes[name]
        on_host, on_device = estimator(n_jobs=-1), estimator(n_jobs=-1, backend="jax")
        on_device.fit(X, y)  # Compiles.
        host, device = (timed(partial(model.fit, X, y))[0] for model in (on_host, on_device))
        one = timed(partial(estimator(backend="jax").fit, X, y))[0]
        apart = np.abs(on_host.inclusion_probability_ - on_device.inclusion_probability_).max()
        seconds = (f"{each:.1f}" for each in (host, device, one))
        rows.append([name, *seconds, f"{apart:.3f}", verdict(on_device, active)])
    kind = jax.devices()[0].device_kind
    header = ["Outcome", f"{cpu_count()} threads, s", f"With the {kind}", "With it and one thread"]
    return table([*header, "Inclusion differs by", "Engine; true sets"], rows)


if __name__ == "__main__":
    print(run())
