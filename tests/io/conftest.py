import pytest

import bayes_sparse as bs
from tests.io import make_fixtures


@pytest.fixture
def read_text(tmp_path):
    """Read a file with this content."""

    def read(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return bs.io.read(path, **options)

    return read


@pytest.fixture(scope="session")
def current(tmp_path_factory):
    """A folder with a model file of each kind, as today's code writes it."""
    folder = tmp_path_factory.mktemp("models")
    make_fixtures.write_all(folder)
    return folder
