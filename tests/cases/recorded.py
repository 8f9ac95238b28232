"""The cases that real Torch7 recorded. Expected values are read with torchfile, never with our own reader."""

import atexit
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torchfile

import nn
from tests.cases.waivers import WAIVERS

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
GROUPS = sorted(path.name.removesuffix(".tar.xz") for path in FIXTURES.glob("cases/*.tar.xz"))

# The largest error allowed, as a share of the tensor's largest reference value, or of 1e-2.
TOLERANCE = {"float64": 1e-8, "float32": 1e-4}


def plain(value):
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, dict):
        if set(value) == set(range(1, len(value) + 1)):
            return [plain(value[i + 1]) for i in range(len(value))]
        return {plain(key): plain(item) for key, item in value.items()}
    return value


def read_with_torchfile(path):
    """A file of tables and tensors, as lists, dicts and arrays."""
    return plain(torchfile.load(str(path), use_list_heuristic=False))


def map_arrays(function, value):
    if isinstance(value, list):
        return [map_arrays(function, item) for item in value]
    if isinstance(value, dict):
        return {key: map_arrays(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, np.ndarray) else value


def arrays(value):
    """The arrays in nested tables: under integer keys first, then under sorted strings."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=lambda key: (isinstance(key, str), key))]
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def on_host(value):
    value = value.array if isinstance(value, nn.torch.Tensor) else value
    return np.asarray(value.get() if hasattr(value, "get") else value)


def assert_close(got, want, tolerance, what="output"):
    """Same structure, shapes, types and places of NaN and infinity, and all else within the tolerance."""
    if isinstance(want, (list, dict)):
        got, want = (
            {k: v for k, v in (t.items() if isinstance(t, dict) else enumerate(t, 1)) if v is not None}
            for t in (got, want)
        )
        assert set(got) == set(want), what
        for key in want:
            assert_close(got[key], want[key], tolerance, f"{what}[{key!r}]")
        return
    if isinstance(want, (str, bool)):
        assert got == want, what
        return
    is_tensor, got, want = isinstance(want, np.ndarray), on_host(got), np.asarray(want)
    if want.size == 0:
        assert got.size == 0, what
        return
    assert got.shape == want.shape, what
    assert not is_tensor or got.dtype == want.dtype, what
    if is_tensor and want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, what)
        return
    scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1e-2)
    np.testing.assert_allclose(got.astype(float), want.astype(float), 0, tolerance * scale, err_msg=what)


@dataclass
class Case:
    """NAME.t7, an object as Torch7 saved it, and NAME.ref.t7, what Torch7 computed with it."""

    group: str
    name: str
    path: Path

    def __str__(self):
        return f"{self.group}/{self.name}"

    @property
    def reference_path(self):
        return self.path.with_suffix(".ref.t7")

    @cached_property
    def ref(self):
        return read_with_torchfile(self.reference_path)

    @property
    def tolerance(self):
        return self.ref.get("tolerance") or TOLERANCE["float64" if "Double" in self.ref["type"] else "float32"]

    def load(self):
        return nn.load(self.path)

    def input(self):
        return map_arrays(np.copy, self.ref["input"])

    def waives(self, check):
        return any(fnmatchcase(str(self), pattern) for pattern in WAIVERS.get(check, ()))

    def replay(self, model, prepare=np.copy, *, state=True):
        """Runs the model as Torch7 ran it, with `prepare` applied to every array given, and compares everything."""
        ref = self.ref
        x, target, grad = (map_arrays(prepare, ref.get(key)) for key in ("input", "target", "gradOutput"))
        nn.torch.manualSeed(ref["seed"])
        if ref.get("criterion"):
            assert_close(model.forward(x, target), ref["output"], self.tolerance, "loss")
            assert_close(model.backward(x, target), ref["gradInput"], self.tolerance, "gradInput")
            return
        assert_close(model.forward(x), ref["output"], self.tolerance)
        if grad is not None:
            model.zeroGradParameters()
            grad_input = model.backward(x, grad, ref["scale"])
            if "gradInput" in ref:
                assert_close(grad_input, ref["gradInput"], self.tolerance, "gradInput")
            if ref.get("gradParameters"):
                assert_close(model.parameters()[1], ref["gradParameters"], self.tolerance, "gradParameters")
        for field, want in ((state and ref.get("state")) or {}).items():
            assert_close(model[field], want, self.tolerance, field)


@cache
def _group(group):
    folder = Path(tempfile.mkdtemp(prefix="t7-cases-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(FIXTURES / "cases" / f"{group}.tar.xz") as archive:
        for member in archive:
            (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return _cases_in(folder, group)


@cache
def _cases_in(folder, group):
    names = sorted(path.name.removesuffix(".ref.t7") for path in folder.glob("*.ref.t7"))
    return [Case(group, name, folder / f"{name}.t7") for name in names]


def recorded_cases(groups=None, folder=None):
    """The cases of the fixtures, or of a folder that holds a folder for each group."""
    if folder:
        groups = groups or sorted(path.name for path in folder.iterdir())
        return [case for group in groups for case in _cases_in(folder / group, group)]
    return [case for group in groups or GROUPS for case in _group(group)]


def recorded_case(name):
    """One case, by a name such as "core/Max-1"."""
    return next(case for case in _group(name.split("/")[0]) if str(case) == name)


def only(applies):
    """Limits a test that takes `case` to the cases that `applies` accepts."""

    def mark(test):
        test.applies = applies
        return test

    return mark


def is_module(case):
    return not case.ref.get("criterion")


def is_inference(case):
    return bool(case.ref.get("inference"))
