"""Pickles that the first release wrote still load, wherever their classes live now."""

import lzma
import pickle
from importlib.machinery import PathFinder
from pathlib import Path

import nn
from nn._moved import MOVED

ROOT = Path(__file__).resolve().parents[1]
PICKLES = pickle.loads(lzma.decompress((ROOT / "fixtures" / "released" / "classes.pickle.xz").read_bytes()))


def test_a_pickle_of_every_class_loads():
    assert len(PICKLES) > 313
    for path, data in PICKLES.items():
        value = pickle.loads(data)
        cls = value if isinstance(value, type) else type(value)
        assert cls.__name__ == path.rpartition(".")[2]
        if isinstance(value, nn.Module):
            assert type(pickle.loads(pickle.dumps(value))) is cls


def test_only_modules_that_are_gone_are_listed():
    folders = {name: str(ROOT.joinpath(*name.split(".")[:-1])) for name in MOVED}
    found = {name: PathFinder.find_spec(name, [folder]) for name, folder in folders.items()}
    assert [name for name, spec in found.items() if spec and spec.origin] == []
