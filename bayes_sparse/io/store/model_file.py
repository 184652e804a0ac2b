"""Model files: a ZIP of NumPy arrays and one JSON manifest. docs/files.md gives the format."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_sparse._runtime import __version__
from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.kinds import NUMBER
from bayes_sparse.io import npz
from bayes_sparse.io.atomic import atomic_write
from bayes_sparse.io.dataset import Layout
from bayes_sparse.io.store.classes import check_layout
from bayes_sparse.io.store.codec import Decoder, Encoder
from bayes_sparse.io.store.migrations import MIGRATIONS, migrate
from bayes_sparse.io.store.sklearn_steps import TAKE_TEXT
from bayes_sparse.io.study import asked_roles

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from bayes_sparse.features.encoding import TableEncoding

FORMAT = "bayes_sparse model"
FORMAT_VERSION = 4
_MAX_MANIFEST_BYTES = 2**30


def save(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a Pipeline to exactly `path`. An old file survives any failure.

    A Pipeline may also hold the common scikit-learn steps listed in docs/files.md. Anything else
    raises a TypeError that names it, since it could be stored only by pickling.
    """
    if isinstance(estimator, str | os.PathLike):
        raise TypeError("save takes the estimator first, then the path.")
    write_model(estimator, path, None)


def load(path: str | os.PathLike[str]) -> BaseEstimator:
    """The estimator or Pipeline in a model file. Nothing in the file is ever run.

    A file that is damaged, is not a model, or comes from a newer release raises a ValueError.
    """
    return read_model(path)[0]


def write_model(
    estimator: BaseEstimator, path: str | os.PathLike[str], layout: Layout | None
) -> None:
    from importlib.metadata import version

    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": {"bayes_sparse": __version__, "scikit-learn": version("scikit-learn")},
        "model": encoder.encode_estimator(estimator),
        "layout": layout and asdict(layout),
    }
    text = json.dumps(manifest, allow_nan=False)
    # Finding out now is better than finding out when the fit is gone.
    try:
        _decode(json.loads(text), encoder.arrays.__getitem__)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved, as it would not load: {error}") from error
    arrays = {"manifest": np.frombuffer(text.encode("ascii"), np.uint8), **encoder.arrays}
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            # ZipInfo's fixed date makes equal models give equal bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_model(path: str | os.PathLike[str], *, bare: bool = False) -> tuple[BaseEstimator, Layout]:
    """The estimator, and what is known of the data that it was trained on.

    With `bare`, a fitted GAMP estimator comes as a `BareModel`, which loads much sooner.
    """
    with open(path, "rb") as stream:
        try:
            start = stream.read(4)
            if start != npz.ZIP_MAGIC:
                raise _not_a_model(start)
            with npz.open_archive(stream, working_copies=2) as archive:
                manifest = _upgraded(_manifest(archive))
                # Cached, so that naming one array many times does not multiply its memory.
                return _decode(manifest, cache(partial(npz.read_member, archive)), bare)
        except ValueError as error:
            raise ValueError(f"Cannot load {os.fspath(path)}: {error}") from error.__cause__


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as a model file does, even if it is cut short."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return npz.starts_with_manifest(stream.read(64))


def _not_a_model(start: bytes) -> ValueError:
    if len(start) < len(npz.ZIP_MAGIC) and npz.ZIP_MAGIC.startswith(start):
        return ValueError("the file is empty or truncated.")
    pickled = " It looks like a pickle, which is never loaded." if start[:1] == b"\x80" else ""
    return ValueError(
        f"it is not a bayes_sparse model file.{pickled} Models are written by "
        "`bayes-sparse fit` and `bayes_sparse.save`."
    )


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if "manifest.npy" not in archive.namelist():
        raise _not_a_model(npz.ZIP_MAGIC)
    if (size := archive.getinfo("manifest.npy").file_size) > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest has {size:,} bytes; the limit is {_MAX_MANIFEST_BYTES:,}.")
    stored = npz.read_member(archive, "manifest")
    try:
        manifest = json.loads(str(stored) if stored.dtype.kind == "U" else stored.tobytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its manifest is damaged ({error}).") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _not_a_model(npz.ZIP_MAGIC)
    return manifest


def _upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    version = manifest.get("format_version")
    if type(version) is not int or version < 1:
        raise ValueError(f"it is damaged: its format version is {version!r}.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, from a newer release, and bayes_sparse "
            f"{__version__} reads up to version {FORMAT_VERSION}. Upgrade bayes_sparse."
        )
    with _damage_named():
        for step in range(version, FORMAT_VERSION):
            migrate(manifest["model"], MIGRATIONS[step])
    return manifest


def _decode(
    manifest: dict[str, Any], array_named: Callable[[str], Array], bare: bool = False
) -> tuple[BaseEstimator, Layout]:
    with _damage_named():
        node, decoder = manifest["model"], Decoder(array_named)
        is_glm = str(node["class"]).startswith("GAMP") and node["fitted"]
        estimator = (decoder.decode_bare if bare and is_glm else decoder.decode_estimator)(node)
        return estimator, _layout(manifest["layout"], estimator)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"its content is damaged ({type(error).__name__}: {error}).") from error


def _layout(fields: dict[str, Any] | None, estimator: BaseEstimator) -> Layout:
    if fields is None:  # Saved from Python, where only the estimator knows its input.
        names = getattr(estimator, "feature_names_in_", None)
        count = getattr(estimator, "n_features_in_", None)
        names = None if names is None else tuple(names.tolist())
        layout = Layout(count, names, text_features=_text_features(estimator))
        layout = _with_study_columns(layout, getattr(estimator, "steps", [(0, estimator)])[-1][1])
    else:
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        layout = Layout(**fields)
    if layout.forms is None and (encoding := _encoding(estimator)):
        layout = replace(layout, forms=tuple(encoding.forms))
    check_layout(layout)
    return layout


def _with_study_columns(layout: Layout, final: BaseEstimator) -> Layout:
    """A file's columns are expected under the names that they had in `groups` and in y."""
    fitted = getattr(final, "fitted_", None)
    groups = [factor.name for factor in fitted.schema.factors] if fitted else []
    groups = [] if set(groups) & set(layout.feature_names or ()) else groups
    roles = asked_roles(groups)
    if fitted and (baseline := fitted.baseline):
        roles |= {"event": "event"} | ({"strata": "strata"} if baseline.strata else {})
        layout = replace(layout, label="time")
    return replace(layout, groups=next(iter(groups), None), roles=roles or None)


def _encoding(estimator: BaseEstimator) -> TableEncoding | None:
    return estimator.fitted_.schema.encoding if hasattr(estimator, "fitted_") else None


def _text_features(estimator: BaseEstimator) -> tuple[int, ...] | None:
    """Which features it takes as text, or None if only the content of a file can tell."""
    if encoding := _encoding(estimator):
        return tuple(j for j, kind in enumerate(encoding.kinds) if kind != NUMBER)
    if hasattr(estimator, "steps"):
        by_step = [_text_features(step) for _, step in estimator.steps]
        return () if set(by_step) == {()} else None
    return None if type(estimator).__name__ in TAKE_TEXT else ()
