import pytest

import bayes_sparse as bs


@pytest.fixture
def read_text(tmp_path):
    """Read a file with this content."""

    def read(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return bs.io.read(path, **options)

    return read
