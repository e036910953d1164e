import pytest

import eigensieve as es


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads text or bytes as the file t.csv."""
    monkeypatch.chdir(tmp_path)

    def read(content, **hints):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return es.read_table("t.csv", **hints)

    return read
