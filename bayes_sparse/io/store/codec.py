"""Estimators to JSON and arrays, and back. Only classes named in classes.py are ever built."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.io.dataset import quoted
from bayes_sparse.io.npz import checked_sparse
from bayes_sparse.io.store import classes, distributions, sklearn_steps
from bayes_sparse.io.store.classes import ESTIMATORS

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_ARRAY_KINDS = "biufUSMm"
# Types that options name, as in make_column_selector(dtype_include=object).
_TYPES = (bool, int, float, str, object, np.number, np.integer, np.floating, np.bool_, np.object_)
_TYPES_BY_NAME = {f"{kind.__module__}.{kind.__name__}": kind for kind in _TYPES}
_SELECTOR_OPTIONS = ("pattern", "dtype_include", "dtype_exclude")
_OUTPUT_SETTING = "_sklearn_output_config"  # Written by set_output.
_REQUESTS = "_metadata_request"  # Written by set_fit_request and its like.
_ROUTED_METHODS = (
    *("fit", "partial_fit", "transform", "inverse_transform", "score"),
    *("predict", "predict_proba", "predict_log_proba", "decision_function"),
)


class BareModel(SimpleNamespace):
    """What a GAMP estimator holds once it is fitted, without its options or scikit-learn."""


class Encoder:
    """Turns values into JSON, collecting their arrays by name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode_estimator(self, estimator: BaseEstimator, where: str = "") -> dict[str, Any]:
        name = classes.stored_name(type(estimator))
        if name is None or not hasattr(estimator, "get_params"):
            raise _cannot_save(estimator, where)
        where = where or name
        params = estimator.get_params(deep=False)
        state = {key: value for key, value in vars(estimator).items() if key not in params}
        if name in ESTIMATORS:
            state = {k: v for k, v in state.items() if k.endswith("_") or k == _OUTPUT_SETTING}
        else:
            state = {k: v for k, v in state.items() if k not in sklearn_steps.NOT_SAVED}
        if (requests := vars(estimator).get(_REQUESTS)) is not None:
            state[_REQUESTS] = {name: getattr(requests, name).requests for name in _ROUTED_METHODS}
        return {
            "type": "estimator",
            "class": name,
            "params": self._named(params, where),
            "fitted": self._named(state, where),
        }

    def _named(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        return {name: self.encode(values[name], f"{where}.{name}") for name in sorted(values)}

    def encode(self, value: Any, where: str) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.encode(item, f"{where}[{k}]") for k, item in enumerate(value)]
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self.encode(list(value), where)}
        if isinstance(value, dict):
            return {"type": "dict", "items": self.encode([list(kv) for kv in value.items()], where)}
        if sparse.issparse(value) and value.ndim == 2:
            value = value if value.format == "csc" else value.tocsr()
            parts = self.encode([value.data, value.indices, value.indptr], where)
            return {"type": value.format, "shape": list(map(int, value.shape)), "parts": parts}
        if isinstance(value, np.ndarray) or type(value).__name__ in (
            "Index",
            "Series",
            "ArrayImpl",
        ):
            return self._array(np.asarray(value), where)
        if hasattr(value, "get_params") and not isinstance(value, type):
            return self.encode_estimator(value, where)
        if (name := classes.stored_name(type(value))) and (stored := classes.record_entry(name)):
            fields = {field: getattr(value, field) for field in stored.fields}
            return {"type": "record", "class": name, "fields": self._named(fields, where)}
        return self._setting(value, where)

    def _array(self, array: Array, where: str) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            items = self.encode(array.ravel().tolist(), where)
            return {"type": "objects", "shape": list(array.shape), "items": items}
        if array.dtype.kind not in _ARRAY_KINDS:
            raise _cannot_save(array.dtype, where)
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = array
        return {"type": "array", "name": name}

    def _setting(self, value: object, where: str) -> dict[str, Any]:
        """The few other things that options and scikit-learn's steps hold."""
        if isinstance(value, np.random.RandomState):
            state = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                return {"type": "random_state", "state": self.encode(value.get_state(), where)}
        if isinstance(value, np.dtype):
            return {"type": "dtype", "name": value.str}
        if value is pd.NA:
            return {"type": "na"}
        if isinstance(value, slice):
            return {
                "type": "slice",
                "items": self.encode([value.start, value.stop, value.step], where),
            }
        if type(value).__name__ == "make_column_selector":
            options = {name: getattr(value, name) for name in _SELECTOR_OPTIONS}
            return {"type": "column_selector", "params": self._named(options, where)}
        if parameters := distributions.parameters_of(value):
            fields = self._named(parameters, where)
            return {"type": "distribution", "class": type(value).__name__, "params": fields}
        if isinstance(value, type) and value in _TYPES:
            return {"type": "type", "name": f"{value.__module__}.{value.__name__}"}
        if isinstance(value, type) and issubclass(value, np.number):
            return {"type": "number_type", "name": np.dtype(value).str}
        if callable(value) and (name := sklearn_steps.function_name(value)):
            return {"type": "function", "name": name}
        raise _cannot_save(value, where)


def _cannot_save(value: object, where: str) -> TypeError:
    what = getattr(value, "__name__", type(value).__name__)
    return TypeError(
        f"Cannot save {what}{f' (at {where})' if where else ''}: a model file holds arrays and "
        "JSON, never code. It takes the estimators, priors and likelihoods of bayes_sparse; "
        f"from NumPyro, {', '.join(distributions.PARAMETERS)}; and from scikit-learn, "
        f"{', '.join(sklearn_steps.STEPS)}."
    )


class Decoder:
    """Rebuilds values from JSON that cannot be trusted."""

    def __init__(self, array_named: Callable[[str], Array]) -> None:
        self.array_named = array_named

    def decode_estimator(self, node: dict[str, Any]) -> BaseEstimator:
        name = node["class"]
        kind = classes.estimator_class(name)
        params, fitted = self._named(node["params"]), self._named(node["fitted"])
        accepted = inspect.signature(kind).parameters
        if name in ESTIMATORS and (unknown := params.keys() - accepted.keys()):
            raise ValueError(
                f"its {name} has the unknown option {quoted(min(unknown))}, perhaps from a newer "
                "release. Upgrade bayes_sparse."
            )
        # scikit-learn retires options over time; what was learned with them still stands.
        estimator = kind(**{key: value for key, value in params.items() if key in accepted})
        output = fitted.pop(_OUTPUT_SETTING, None)
        if output is not None:
            setattr(estimator, _OUTPUT_SETTING, {"transform": str(output["transform"])})
        _restore_requests(estimator, fitted.pop(_REQUESTS, {}))
        for key, value in fitted.items():
            is_state = key.endswith("_") or key.startswith("_") or name not in ESTIMATORS
            if not is_state or "__" in key or key in accepted or callable(getattr(kind, key, None)):
                raise ValueError(f"its {name} has the invalid attribute {quoted(key)}.")
            vars(estimator)[key] = value
        classes.check_estimator(name, estimator, fitted)
        return estimator

    def decode_bare(self, node: dict[str, Any]) -> BareModel:
        """What a GAMP estimator learned, checked as ever, without its class or scikit-learn."""
        fitted = self._named(node["fitted"])
        fitted.pop(_REQUESTS, None)
        fitted.pop(_OUTPUT_SETTING, None)
        model = BareModel(**fitted)
        classes.check_estimator(node["class"], model, fitted)
        return model

    def _named(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "tuple":
                return tuple(self.decode(node["items"]))
            case "dict":
                return dict(self.decode(node["items"]))
            case "array":
                return self._array(node["name"])
            case "objects":
                items = self.decode(node["items"])
                return np.fromiter(items, object, len(items)).reshape(node["shape"])
            case "csr" | "csc" as kind:
                data, indices, starts = self.decode(node["parts"])
                rows, columns = map(int, node["shape"])
                return checked_sparse(kind, (data, indices, starts), (rows, columns))
            case "estimator":
                return self.decode_estimator(node)
            case "record":
                return classes.build_record(node["class"], self._named(node["fields"]))
            case "older_fit":
                from bayes_sparse.io.store.older_fits import fitted_of  # It imports numba.

                return fitted_of(self._named(node["attributes"]))
            case "random_state":
                return _random_state(self.decode(node["state"]))
            case "dtype":
                return _plain_dtype(node["name"])
            case "number_type":
                return _plain_dtype(node["name"]).type
            case "type":
                return _TYPES_BY_NAME[node["name"]]
            case "na":
                return pd.NA
            case "slice":
                return slice(*self.decode(node["items"]))
            case "column_selector":
                from sklearn.compose import make_column_selector

                return make_column_selector(**self._named(node["params"]))
            case "distribution":
                return distributions.build(node["class"], self._named(node["params"]))
            case "function":
                return sklearn_steps.function_named(node["name"])
        raise ValueError(f"it holds a value of the unknown type {quoted(node['type'])}.")

    def _array(self, name: str) -> Array:
        array = self.array_named(name)
        if array.dtype.kind not in _ARRAY_KINDS:
            raise ValueError(f"its array {quoted(name)} has the unsupported type {array.dtype}.")
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _restore_requests(estimator: BaseEstimator, requests: dict[str, dict[str, Any]]) -> None:
    from sklearn import config_context

    with config_context(enable_metadata_routing=True):
        for method in _ROUTED_METHODS:
            if requests.get(method) and hasattr(estimator, f"set_{method}_request"):
                getattr(estimator, f"set_{method}_request")(**requests[method])


def _random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    # NumPy indexes its table by the position without checking it.
    if state[0] != "MT19937" or np.shape(state[1]) != (624,) or not 0 <= state[2] <= 624:
        raise ValueError("its random state is damaged.")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _plain_dtype(name: str) -> np.dtype[Any]:
    dtype = np.dtype(str(name))
    if dtype.kind not in "biufO":
        raise ValueError(f"it names the unsupported type {quoted(name)}.")
    return dtype
