"""Recordings, read with torchfile so that our reader never checks itself."""

import lzma
import tempfile
from pathlib import Path

import torchfile

FIXTURES = Path(__file__).parents[2] / "fixtures"


def recording(name):
    """A compressed fixture, as dicts, lists and arrays."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recording.t7")
        path.write_bytes(lzma.decompress((FIXTURES / name).read_bytes()))
        return torchfile.load(path, utf8_decode_strings=True)
