"""Recordings, read with torchfile so that our reader never checks itself."""

import lzma
import tempfile
from pathlib import Path

from tests.cases.recorded import FIXTURES, read_with_torchfile


def recording(name):
    """A compressed fixture, as dicts, lists and arrays."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recording.t7")
        path.write_bytes(lzma.decompress((FIXTURES / name).read_bytes()))
        return read_with_torchfile(path)
