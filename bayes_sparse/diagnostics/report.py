"""The result of checking a fast engine against MCMC, as text, as HTML and as a picture."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

from bayes_sparse.diagnostics.arviz_data import ArviZData

Verdict: TypeAlias = Literal["pass", "warn", "fail", "inconclusive"]

_COLOURS = {"pass": "#1a7f37", "warn": "#9a6700", "fail": "#cf222e", "inconclusive": "#59636e"}
_NAMES = {"gibbs": "The sampler", "vem": "Variational EM"}
_REFERENCES = {"gibbs": "the exact sampler", "mcmc": "NumPyro's MCMC"}
_WORST_SHOWN = 5
_WORST_COLUMNS = ("fast_mean", "mcmc_mean", "error", "sd_ratio", "fast_inclusion", "mcmc_inclusion")


class Check(NamedTuple):
    """One discrepancy, after allowing for Monte Carlo error, and its limits."""

    name: str
    value: float
    pass_up_to: float
    fail_above: float

    @property
    def verdict(self) -> Verdict:
        if self.value <= self.pass_up_to:
            return "pass"
        return "warn" if self.value <= self.fail_above else "fail"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """How a fast engine's posterior compares with MCMC's on the same model.

    `table` has a row for each parameter; its `error` is that of the mean, in posterior standard
    deviations. `checks` has a row for each figure that the verdict rests on. `fast` and `mcmc` are
    ArviZ data, and `fast` is None if no fast engine solves the model. If anything but the whole
    fitted posterior was judged, `cut` says what, and is shown beside the verdict. `reference` is
    "mcmc" for NumPyro's samplers, and "gibbs" for our own.
    """

    verdict: Verdict
    method: str
    table: pd.DataFrame
    checks: pd.DataFrame
    notes: tuple[str, ...]
    advice: tuple[str, ...]
    fast: ArviZData
    mcmc: ArviZData
    cut: str = ""
    reference: str = "mcmc"

    @property
    def worst(self) -> pd.DataFrame:
        """The rows of `table` that are furthest from MCMC."""
        if self.table.empty:
            return self.table
        badness = self.table["error"] + 2 * self.table["inclusion_error"].fillna(0)
        return self.table.iloc[(-badness.to_numpy()).argsort(kind="stable")[:_WORST_SHOWN]]

    def plot(self, ax: Any = None) -> Any:
        """Means, standard deviations and inclusion probabilities, fast against MCMC."""
        from bayes_sparse.diagnostics.plots.comparison import fast_vs_mcmc

        return fast_vs_mcmc(self, ax=ax)

    def __repr__(self) -> str:
        parts = [f"{self._title}: {self.verdict}{self._scope}"]
        for heading, table in self._tables():
            parts.append(heading + "\n" + table.to_string(float_format=_number, na_rep=""))
        parts += [textwrap.fill(note, 100) for note in self.notes]
        if self.advice:
            tips = (textwrap.fill(f"- {tip}", 100, subsequent_indent="  ") for tip in self.advice)
            parts.append("\n".join(["What to try", *tips]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        verdict = f'<span style="color: {_COLOURS[self.verdict]}">{self.verdict}</span>'
        parts = [f"<h4>{escape(self._title)}: {verdict}{escape(self._scope)}</h4>"]
        for heading, table in self._tables():
            parts += [f"<p><b>{heading}</b></p>", table.to_html(float_format=_number, na_rep="")]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        if self.advice:
            tips = "".join(f"<li>{escape(tip)}</li>" for tip in self.advice)
            parts.append(f"<p><b>What to try</b></p><ul>{tips}</ul>")
        return "\n".join(["<div>", *parts, "</div>"])

    @property
    def _title(self) -> str:
        if self.fast is None:
            return "MCMC alone"
        if self.method == self.reference == "gibbs":
            return "The sampler against a second run of itself"
        return (
            f"{_NAMES.get(self.method, self.method.upper())} against {_REFERENCES[self.reference]}"
        )

    @property
    def _scope(self) -> str:
        return self.cut and f", for {self.cut}"

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        if self.table.empty:
            return []
        worst = self.worst[list(_WORST_COLUMNS)].dropna(axis=1, how="all")
        return [
            ("Checks, allowing for Monte Carlo error", self.checks.rename_axis(None).round(3)),
            ("Worst parameters (error in posterior standard deviations)", worst.rename_axis(None)),
        ]


def _number(value: float) -> str:
    return f"{value:.3f}" if 1e-3 <= abs(value) < 1e4 or value == 0 else f"{value:.1e}"
