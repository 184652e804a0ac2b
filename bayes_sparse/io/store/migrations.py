"""Rewriting the manifest of an older model file as a current one.

A step changes the JSON of each class that the next version stores differently. A new option of an
estimator, or a new field of a record, needs no step if its default suits older models.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from bayes_sparse.features.dates import ISO
from bayes_sparse.features.kinds import DATE

Node: TypeAlias = dict[str, Any]  # An estimator's has "params" and "fitted"; a record's, "fields".
Step: TypeAlias = Callable[[Node], None]


def adding(section: str, **values: object) -> Step:
    """A step that gives a node new entries, written as JSON. An unfitted estimator stays so."""

    def step(node: Node) -> None:
        if node[section] or section != "fitted":
            node[section] = values | node[section]

    return step


def _with_plain_forms(node: Node) -> None:
    """Format 2 read only ISO dates and plain numbers, and had no gap indicators."""
    forms = [ISO if kind == DATE else "" for kind in node["fields"]["kinds"]]
    adding("fields", forms=forms, decimal_commas=[], with_indicator=[])(node)


def _record(name: str, **fields: object) -> Node:
    return {"type": "record", "class": name, "fields": fields}


def _with_convergence(node: Node) -> None:
    """Format 3 kept a run's figures on the posterior and its sample, and its doubts as text."""
    fields, unknown = node["fields"], {"type": "float", "value": "nan"}
    of_sample = fields["sample"]["fields"] if fields.get("sample") else {}
    fields["convergence"] = _record(
        "Convergence",
        method=fields.pop("engine"),
        converged=fields.pop("converged"),
        iterations=fields.pop("n_iter"),
        history=fields.pop("history"),
        tail_ess=unknown,
        **{name: of_sample.pop(name, unknown) for name in ("r_hat", "ess", "inclusion_error")},
    )
    fields["doubts"] = [_verbatim_doubt(text) for text in fields["doubts"]]


def _verbatim_doubt(text: str) -> Node:
    facts = {"type": "dict", "items": [["text", text]]}
    return _record("Doubt", code="verbatim", finding="{text}", remedy="", facts=facts)


def _as_one_fit(node: Node) -> None:
    """Format 3 stored each attribute. `older_fits` makes a `Fitted` of them, once they are read."""
    if old := node["fitted"]:
        options = {name: node["params"].get(name) for name in ("mode", "always_include")}
        of_sklearn = {k: v for k, v in old.items() if k.startswith("_") or k.endswith("_in_")}
        node["fitted"] = of_sklearn | {
            "fitted_": {"type": "older_fit", "attributes": old | options}
        }


# MIGRATIONS[v][name] rewrites, in place, a node of that class from version v to version v + 1.
MIGRATIONS: dict[int, dict[str, list[Step]]] = {
    1: {
        "SBSCClassifier": [adding("fitted", contrast_=None)],
        "Codebook": [adding("fields", residual=0.0)],
        "GAMPClassifier": [adding("params", multiclass="ovr")],
    },
    2: {"TableEncoding": [_with_plain_forms]},
    3: {
        "Posterior": [_with_convergence],
        "Coder": [lambda node: node["fields"].pop("backend", None)],
        "Factor": [lambda node: node.update({"class": "GroupingFactor"})],
        **{name: [_as_one_fit] for name in ("GAMPClassifier", "GAMPRegressor", "GAMPSurvival")},
    },
}


def migrate(node: object, steps: Mapping[str, list[Step]]) -> None:
    """Apply one version's steps, to inner nodes before those that hold them."""
    if isinstance(node, list | dict):
        for child in node.values() if isinstance(node, dict) else node:
            migrate(child, steps)
    if isinstance(node, dict) and node.get("type") in ("estimator", "record"):
        for step in steps.get(node["class"], ()):
            step(node)
