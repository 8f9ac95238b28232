"""What Torch7 computed: a capture, or a plain table with at least `input` and `output`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from nn.core import Module, named_modules
from nn.core.nested import as_tensors, entries, is_table, leaves, summary, tensors
from nn.errors import ArgumentError, Error, FormatError, printable
from nn.io import load
from nn.io.extras import required
from nn.t7.traverse import places
from nn.testing.compare import FLOOR, Tolerance, default_tolerance
from nn.testing.hooks import Keys
from nn.torch import Tensor
from nn.torch.types import KINDS, KINDS_BY_CLASS, Kind

FORMAT = "torch7-nn capture"
VERSION = 1
"""The newest version of the format. Every earlier one must stay readable."""
MODES = ("evaluate", "training", "saved")


_GPU_TOLERANCE = 1e-3
"""For captures made on a GPU in float, where cuDNN may convolve by FFT or Winograd's method."""
_MOST_DEPTH, _MOST_ENTRIES = 50, 100_000
_ENDINGS = (".capture.t7", ".ref.t7")
_MODEL_SUFFIXES = (".t7", ".net", ".th", ".model", ".dat", ".bin", "")


@dataclass(eq=False)
class Call:
    """One forward pass of one module in Lua."""

    keys: Keys
    turn: int
    """How many calls under the same keys came before it."""
    typename: str
    output: Any
    name: str | None = None
    size: int | None = None
    """How many modules it held."""
    fields: Mapping[Any, Any] = field(default_factory=dict)
    """Its numbers and booleans before the run, and the sum of each tensor that it learned."""


@dataclass
class Reference:
    """The fields of a reference. Those that were not recorded are None, or empty."""

    name: str
    input: Any
    output: Any
    kind: Kind
    """The type that Torch7 computed in."""
    cast: bool = False
    """Whether the model was cast to that type, after it was loaded."""
    mode: str = "saved"
    seed: int = 0
    model_key: Keys | None = None
    tolerance: float | None = None
    target: Any = None
    gradOutput: Any = None
    scale: float = 1
    gradInput: Any = None
    gradParameters: list[Any] = field(default_factory=list)
    state: dict[Any, Any] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    """In the order in which they ended, so that a container follows its modules."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    """What a user may choose about a comparison. None leaves the choice to the reference, or to the model."""

    tolerance: float | None = None
    floor: float = FLOOR
    mode: str | None = None
    single_sample_uses_running_stats: bool | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise ArgumentError(f"mode is one of {', '.join(MODES)}, got {summary(self.mode)}")

    def tolerance_for(self, reference: Reference, *dtypes: Any) -> Tolerance:
        if self.tolerance is not None:
            return Tolerance(self.tolerance, self.floor)
        usual = default_tolerance(reference.kind.dtype)
        if reference.kind.device == "cuda" and reference.kind.dtype == "float32":
            usual = _GPU_TOLERANCE
        coarser = [default_tolerance(dtype) for dtype in dtypes if default_tolerance(dtype) > usual]
        return Tolerance(max([reference.tolerance or usual, *coarser]), self.floor)

    def applied(self, model: Any, mode: str) -> Any:
        """A copy of the model in the chosen mode, or else in `mode`."""
        copy, mode = model.clone(), self.mode or mode
        if mode != "saved" and isinstance(copy, Module):
            getattr(copy, mode)()
        for _, module in named_modules(copy) if self.single_sample_uses_running_stats is not None else ():
            if hasattr(module, "single_sample_uses_running_stats"):
                module.single_sample_uses_running_stats = self.single_sample_uses_running_stats
        return copy


def mode_in_words(mode: str) -> str:
    return "mode as saved" if mode == "saved" else f"{mode} mode"


def read_reference(source: Any) -> Reference:
    """The reference in a file, or in a mapping with the same fields."""
    is_path = isinstance(source, (str, os.PathLike))
    name, table = (os.fsdecode(source), load(source)) if is_path else ("the reference", source)
    try:
        return _parsed(name, table)
    except FormatError as error:
        raise FormatError(f"{printable(name)} {error.message}") from None


def _parsed(name: str, table: Any) -> Reference:
    if not isinstance(table, Mapping):
        found = printable(table.typename()) if hasattr(table, "typename") else "no table of named fields"
        raise FormatError(f"is not a capture or a reference: it holds {found}. The model comes first")
    is_capture = _field(table, "format", str) == FORMAT
    version = _field(table, "version", int, 0) if is_capture else VERSION
    if not 1 <= version <= VERSION:
        raise FormatError(f"is a capture of version {version}, and this release reads 1 to {VERSION}: upgrade it")
    values = {key: _data(table, key) for key in ("input", "output", "target", "gradOutput", "gradInput")}
    if values["input"] is None or values["output"] is None:
        raise FormatError("has nothing to compare: a reference needs the fields input and output")
    # A plain reference with a model_key was made from a checkpoint, after a cast and in evaluate mode.
    from_checkpoint = not is_capture and table.get("model_key") is not None
    mode = _field(table, "mode", str, "evaluate" if from_checkpoint else "saved")
    if mode not in MODES:
        raise FormatError(f"is damaged: mode is {summary(mode)}, not one of {', '.join(MODES)}")
    turns: Counter[Keys] = Counter()
    reference = Reference(
        name,
        **values,
        kind=_kind(table, [values["output"], values["input"]]),
        cast=_field(table, "cast", bool, from_checkpoint),
        mode=mode,
        seed=_field(table, "seed", int, 0),
        model_key=None if table.get("model_key") is None else _keys(table, "model_key"),
        tolerance=_field(table, "tolerance", (int, float)),
        scale=_field(table, "scale", (int, float), 1),
        gradParameters=_data(table, "gradParameters", list) or [],
        state=dict(entries(_data(table, "state", (list, dict)) or {})),
        calls=[_call(call, turns) for call in _field(table, "calls", list, [])],
        notes=[note for note in _field(table, "notes", list, []) if isinstance(note, str)],
    )
    expected = [reference.output, reference.gradInput, reference.gradParameters, reference.state]
    if not leaves(expected):
        raise FormatError("has nothing to compare: its output is an empty table")
    return reference


def _field(table: Any, key: str, kind: Any, default: Any = None) -> Any:
    value = table.get(key)
    if value is not None and not isinstance(value, kind):
        raise FormatError(f"is damaged: {key} cannot be {summary(value)}")
    return default if value is None else value


def _data(table: Any, key: str, kind: Any = object) -> Any:
    """A field that holds tensors, plain values or tables of them, and does not contain itself."""
    value = _field(table, key, kind)
    try:  # a few tables that share their parts can unfold without end
        inside = places(value, lambda part: entries(part) if is_table(part) else (), repeats=True)
        is_endless = any(count >= _MOST_ENTRIES or place.depth >= _MOST_DEPTH for count, place in enumerate(inside))
    except Error:
        is_endless = True
    if is_endless:
        raise FormatError(f"is damaged: {key} is nested too deeply, or contains itself")
    value = as_tensors(value)
    for leaf in leaves(value):
        if leaf is not None and not isinstance(leaf, (Tensor, int, float, str)):
            raise FormatError(f"is damaged: {key} holds {summary(leaf)}, which is not a tensor or a number")
    return value


def _kind(table: Any, values: Any) -> Kind:
    name = _field(table, "type", str)
    if name is None:
        return next((tensor.kind for tensor in tensors(values) if tensor.kind.is_floating), KINDS["Double"])
    if name not in KINDS_BY_CLASS:
        raise FormatError(f"is damaged: type is {summary(name)}, not a tensor type")
    return KINDS_BY_CLASS[name]


def _keys(table: Any, key: str) -> Keys:
    keys = table.get(key)
    if not (isinstance(keys, (list, tuple)) and all(isinstance(part, (int, str)) for part in keys)):
        raise FormatError(f"is damaged: {key} must list names and positions, got {summary(keys)}")
    return tuple(keys)


def _call(table: Any, turns: Counter[Keys]) -> Call:
    if not isinstance(table, Mapping):
        raise FormatError(f"is damaged: calls holds {summary(table)}")
    keys = _keys(table, "path")
    turns[keys] += 1
    return Call(
        keys,
        turns[keys] - 1,
        _field(table, "class", str, "?"),
        _data(table, "output"),
        _field(table, "name", str),
        _field(table, "size", int),
        dict(entries(_data(table, "fields", (list, dict)) or {})),
    )


# Making captures, and finding them


def capture_script() -> str:
    """The text of capture.lua, to be run where Torch7 lives."""
    return files("nn.testing").joinpath("capture.lua").read_text(encoding="utf-8")


def find_captures(folder: str | os.PathLike[str]) -> list[tuple[Path, Path]]:
    """Each (model, reference) in a folder, at any depth.

    NAME.capture.t7, NAME.LABEL.capture.t7 and NAME.ref.t7 belong to the NAME.t7 or NAME.net beside them. No
    captures, or a capture without its model, is an error: a test over them would pass by checking nothing.

    Args:
        folder: Where to look.
    """
    found = sorted(path for path in Path(folder).rglob("*.t7") if path.name.endswith(_ENDINGS))
    if not found:
        raise ArgumentError(f"there is no NAME.capture.t7 or NAME.ref.t7 in {Path(folder).absolute()}")
    return [(_model_of(path), path) for path in found]


def parametrize_captures(folder: str | os.PathLike[str]) -> Any:
    """A decorator that runs a pytest test on each pair from `find_captures`, as `model` and `reference`.

    Args:
        folder: Where the models and their captures are.
    """
    pytest, pairs = required("pytest", "parametrize_captures"), find_captures(folder)
    names = [reference.relative_to(folder).as_posix().removesuffix(".t7") for _, reference in pairs]
    return pytest.mark.parametrize(("model", "reference"), pairs, ids=names)


def _model_of(reference: Path) -> Path:
    name = reference.name.rsplit(".", 2)[0]
    for stem in name, name.rpartition(".")[0] or name:
        for suffix in _MODEL_SUFFIXES:
            if (path := reference.parent / (stem + suffix)).is_file():
                return path
    raise ArgumentError(f"{reference} has no model beside it: expected {name}.t7")
