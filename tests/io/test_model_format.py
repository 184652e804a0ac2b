"""Files of every past version still load, and today's files match today's version."""

import json

import numpy as np
import pytest

import bayes_sparse as bs
from bayes_sparse.io.store import classes
from bayes_sparse.io.store.migrations import MIGRATIONS, adding, migrate
from bayes_sparse.io.store.model_file import FORMAT_VERSION
from bayes_sparse.models import registry
from tests.io import make_fixtures
from tests.io.make_fixtures import FIXTURES

CURRENT = FIXTURES / f"v{FORMAT_VERSION}"
OUR_CLASSES = {
    *classes.ESTIMATORS,
    *(name for names in classes.RECORDS.values() for name in names),
}


def stored_fields(path):
    """(class, section, field) for everything of ours in a file, and the layout's fields."""
    found = set()

    def note(node):
        if node.get("class") in OUR_CLASSES | set(registry.classes()):
            for section in ("params", "fitted", "fields"):
                found.update((node["class"], section, name) for name in node.get(section, ()))
        return node

    with np.load(path) as archive:
        manifest = json.loads(archive["manifest"].tobytes(), object_hook=note)
    return found | {("file layout", "fields", name) for name in manifest["layout"] or ()}


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_a_stored_file_gives_the_outputs_it_gave_when_written(path):
    expected = json.loads((path.parent / "outputs.json").read_text())[path.stem]
    # SIFT rounds to whole numbers, and a processor or an OpenCV release may tip one of them.
    tolerance = 0.02 if path.stem in ("sift", "preprocessed") else 1e-7
    actual = make_fixtures.output(path.stem, bs.load(path))
    # Format 2's release took a count's score for Normal. Its draws, read today, have a slight skew.
    relative = 1e-3 if (path.parent.name, path.stem) == ("v2", "gibbs_counts") else 1e-7
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=tolerance)


@pytest.mark.parametrize(
    "path",
    sorted(
        path
        for kind in ("gamp", "gibbs", "grouped", "table")
        for path in FIXTURES.glob(f"v[123]/{kind}*.npz")
        if path.stem != "table_encoded"
    ),
    ids=lambda p: f"{p.parent.name}-{p.stem}",
)
def test_an_older_file_opens_with_the_attributes_that_it_stored(path):
    model = bs.load(path)
    with np.load(path) as archive:
        stored = json.loads(archive["manifest"].tobytes())["model"]["fitted"]
        for name in ("coef_", "coef_std_", "inclusion_probability_", "intercept_"):
            value = stored[name]
            expected = archive[value["name"]] if isinstance(value, dict) else value
            np.testing.assert_allclose(getattr(model, name), expected, atol=1e-12, strict=True)
    for name in ("converged_", "n_iter_", "engine_", "doubts_"):
        assert getattr(model, name) == stored[name]


def test_what_is_saved_cannot_change_without_a_new_format_version(current):
    for path in current.glob("*.npz"):
        now, stored = stored_fields(path), stored_fields(CURRENT / path.name)
        # A new option needs no migration: an older file gets its default.
        changed = {field for field in now ^ stored if field[1] != "params" or field in stored}
        assert not changed, (
            "Raise FORMAT_VERSION, add a migration, update classes.py and run make_fixtures."
        )


def test_every_version_has_fixtures_and_a_way_forward():
    assert set(MIGRATIONS) == set(range(1, FORMAT_VERSION))
    assert all(any(FIXTURES.glob(f"v{v}/*.npz")) for v in range(1, FORMAT_VERSION + 1))


def test_the_fixtures_hold_every_class(current):
    covered = {field[0] for path in current.glob("*.npz") for field in stored_fields(path)}
    assert covered >= OUR_CLASSES


def test_every_public_estimator_can_be_stored():
    public = {name for name in bs.__all__ if hasattr(getattr(bs, name), "get_params")}
    assert public <= set(classes.ESTIMATORS)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_a_migrated_model_can_be_saved_again(path, tmp_path):
    old = bs.load(path)
    bs.save(old, tmp_path / "new")
    new = bs.load(tmp_path / "new")
    np.testing.assert_array_equal(*(make_fixtures.output(path.stem, m) for m in (old, new)))


def test_a_step_reaches_nested_nodes_and_leaves_unfitted_ones():
    nodes = [{"type": "estimator", "class": "A", "fitted": fitted} for fitted in ({"a_": 1}, {})]
    migrate({"steps": [nodes]}, {"A": [adding("fitted", b_=None)]})
    assert [node["fitted"] for node in nodes] == [{"a_": 1, "b_": None}, {}]
