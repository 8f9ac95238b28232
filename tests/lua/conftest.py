import pytest

pytest.importorskip("lupa")


@pytest.fixture
def write(tmp_path):
    """Writes a file into a project's folder, and gives its path."""

    def write_file(name, text):
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write_file
