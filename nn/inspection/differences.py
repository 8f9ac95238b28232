"""How two files differ: in structure, fields, weights and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import zip_longest
from math import isfinite
from typing import Any, Literal

import numpy as np

from nn.contrib.recurrent.rnn.sequencers import Repeater, Sequencer
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent
from nn.contrib.stock.equivalents import EQUIVALENTS, Wiring
from nn.core import Module, TorchObject
from nn.errors import ArgumentError, Error
from nn.graph import gModule
from nn.inspection.survey import in_words
from nn.inspection.wiring import wires
from nn.io.networks import check_nesting, holders_in, members, path_of, refusing_damage, typename, value_at
from nn.io.serialization import read
from nn.modules.containers import MapTable, WeightNorm
from nn.modules.simple import LinearWeightNorm
from nn.ops import describe
from nn.t7 import BooleanKey, Function, Record
from nn.t7.paths import listed
from nn.t7.source import Readable
from nn.t7.traverse import Place
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS_BY_CLASS

Kind = Literal["structure", "field", "weights", "type"]
Positions = list[tuple[int | None, int | None]]
Pairs = Iterator[tuple[Place, Place]]

_GPU_CLASSES = ("cudnn.", "nn.GPU", "nn.DataParallelTable")
_GRAPH_FIELDS = ("forwardnodes", "backwardnodes", "fg", "bg", "innode", "outnode", "nInputs", "verbose")
_PLAIN_KEYS = (str, int, float, BooleanKey)
_BLOCK = 1 << 20  # elements compared at a time
_MOST_PLACES = 3
_MOST_SIZES = 8  # a list or a storage this short is shown as settings


@dataclass
class Change:
    """One difference between two files.

    Args:
        kind: "structure", for layers, wiring, sharing and shapes; "field", for a setting or other plain value;
            "weights", for elements; or "type", for an element type, a device, or a GPU's version of a class.
        path: Where it is in the first file, such as `model.modules[3].weight`; or in the second, if only that has it.
        first, second: What each file has there, in words.
        absolute: For weights, the largest error. None if it is not finite.
        relative: That error as a share of the largest element.
    """

    kind: Kind
    path: str
    first: str
    second: str
    absolute: float | None = None
    relative: float | None = None


@dataclass
class Diff:
    """The result of `diff`. `str` gives what `t7 diff` prints.

    Args:
        first, second: The files' names.
        tolerance: The relative error that was allowed.
        differences: What differs, in the order of the layers.
        tensors: How many pairs of tensors had their elements compared.
        largest_error: The largest finite relative error among those, allowed or not.
        largest_error_at: Its path, if it is not 0.
    """

    first: str
    second: str
    tolerance: float
    differences: list[Change] = field(default_factory=list)
    tensors: int = 0
    largest_error: float = 0.0
    largest_error_at: str | None = None

    @property
    def equal(self) -> bool:
        return not self.differences

    def to_dict(self) -> dict[str, Any]:
        """What `t7 diff --json` prints."""
        return {"equal": self.equal, **asdict(self)}

    def __str__(self) -> str:
        alike: dict[tuple[str, ...], list[str]] = {}  # a type or a mode often differs in every layer
        for change in self.differences:
            name = change.path.rpartition(".")[2] if change.kind == "field" else change.path
            group = change.kind, _finding(change), "" if change.kind == "type" else name
            alike.setdefault(group, []).append(change.path or "the top")
        lines = [f"{kind:<9}  {listed(paths, _MOST_PLACES)}: {finding}" for (kind, finding, _), paths in alike.items()]
        kinds = [*dict.fromkeys(change.kind for change in self.differences)]
        if kinds:
            verdict = f"differ {'only ' if len(kinds) == 1 else ''}in {', '.join(kinds).replace('field', 'fields')}"
        else:
            verdict = f"are equal within {self.tolerance:g}" if self.largest_error else "are equal"
        error = f"{self.largest_error:.1e}, at {self.largest_error_at or 'the top'}" if self.largest_error else "0"
        totals = f"Tensors compared: {self.tensors:,}. Largest relative error: {error}."
        return "\n".join([*lines, *([""] if lines else []), f"{self.first} and {self.second} {verdict}.", totals])


def _finding(change: Change) -> str:
    if change.kind != "weights":
        return f"{change.first} -> {change.second}"
    if change.relative is None:
        return f"NaN or infinity differs in {change.first}"
    return f"off by up to {change.absolute:.1e}, or {change.relative:.1e} of the largest, in {change.first}"


def diff(
    first: Readable,
    second: Readable,
    *,
    key: str | None = None,
    tolerance: float = 0,
    ignore_type: bool = False,
    **options: Any,
) -> Diff:
    """Compares two files. Gradients, activations and buffers do not count, nor does how the files are encoded.

    Args:
        first, second: Each a path, the bytes of a file, or a file opened with "rb".
        key: Compares only this part, such as `protos.rnn`. A file that is a bare network stands for that part.
        tolerance: The error allowed in real numbers, as a share of the largest element of their tensor.
        ignore_type: Leaves out differences of the kind "type".
        **options: Those of `nn.load`.
    """
    if not (isfinite(tolerance) and tolerance >= 0):
        raise ArgumentError(f"a tolerance is a finite number, 0 or more, got {tolerance}")
    a, b = _Side(first, options), _Side(second, options)
    result = Diff(a.name, b.name, tolerance)
    both_bare = isinstance(a.value, Module) and isinstance(b.value, Module)
    with refusing_damage(), np.errstate(all="ignore"):
        _Comparison(a, b, result).run(a.root(key, both_bare), b.root(key, both_bare))
    if ignore_type:
        result.differences = [change for change in result.differences if change.kind != "type"]
    return result


class _Side:
    """One of the two files."""

    def __init__(self, file: Readable, options: dict[str, Any]) -> None:
        loaded = read(file, **{"mmap": True, **options})
        self.value, self.name, self.contents = loaded.value, loaded.document.name, loaded.document.contents
        self._first_seen: dict[Any, tuple[int, Place]] = {}
        # A Sequencer sets the rho of the layers inside to each input's length, and other fields may reach those first.
        for place in holders_in(self.value):
            if isinstance(place.value, Sequencer):
                with suppress(Error), refusing_damage():
                    check_nesting(place.value)
                    place.value.module.maxBPTTstep(1)

    def root(self, key: str | None, both_bare: bool) -> Place:
        if not key or (isinstance(self.value, Module) and not both_bare):
            return Place(self.value)
        try:
            return Place(value_at(self.value, key))
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def first_seen(self, place: Place, turn: int) -> tuple[int, Place]:
        """When and where this very module, or this view of a storage, was first met."""
        value = place.value
        return self._first_seen.setdefault(value.layout() if isinstance(value, Tensor) else value, (turn, place))

    def saved_kind(self, value: Tensor | Storage) -> Any:
        on_gpu = self.contents.saved_on_gpu
        return on_gpu.get(value) or on_gpu.get(value.layout()[0] if isinstance(value, Tensor) else value, value.kind)

    @cached_property
    def _wiring(self) -> Wiring:
        return Wiring(self.value)

    def on_cpu(self, module: TorchObject) -> TorchObject:
        """The stock layer that computes what one of cudnn or cunn does, or else the layer itself."""
        for _ in range(2):  # a wrapper, and then the layer in it
            if module.typename().startswith(_GPU_CLASSES) and type(module) in EQUIVALENTS:
                module = EQUIVALENTS[type(module)](module, self._wiring) or module
        return module


class _Comparison:
    """Goes through both files in step, depth first and without recursion."""

    def __init__(self, a: _Side, b: _Side, result: Diff) -> None:
        self.a, self.b, self.result = a, b, result
        self._seen: dict[tuple[int, int], Any] = {}  # holds each pair, so that its ids are not used again

    def run(self, a: Place, b: Place) -> None:
        pending = [(a, b)]
        while pending:
            pending += reversed(list(self._compare(*pending.pop())))

    def _add(self, kind: Kind, a: Place, b: Place, *words: str) -> None:
        words = words or (in_words(a.value, self.a.contents), in_words(b.value, self.b.contents))
        self.result.differences.append(Change(kind, path_of(b if a.value is None else a), words[0], words[1]))

    def _compare(self, a: Place, b: Place) -> Pairs:
        """Notes how two values differ in themselves, and gives the pairs of their parts."""
        x, y = a.value, b.value
        if _is_scalar(x) and _is_scalar(y):
            self._scalars(a, b)
        elif _category(x) != _category(y):
            self._add("structure", a, b)
        elif (id(x), id(y)) not in self._seen:
            self._seen[id(x), id(y)] = x, y
            yield from self._parts(a, b)

    def _parts(self, a: Place, b: Place) -> Pairs:
        x, y = a.value, b.value
        if isinstance(x, (Tensor, Storage)):
            self._tensors(a, b)
        elif isinstance(x, TorchObject):
            yield from self._objects(a, b)
        elif isinstance(x, Function):
            if x.bytecode != y.bytecode:
                self._add("field", a, b, "a Lua function", "another")
            yield _inside(a, "upvalues", x.upvalues), _inside(b, "upvalues", y.upvalues)
        elif isinstance(x, Record) and x.name != y.name:
            self._add("structure", a, b)
        elif isinstance(x, Record):
            yield from _paired(a, _record_parts(x), b, _record_parts(y))
        elif _are_reals(x, y):
            self._elements(a, np.array(x, float), np.array(y, float))
        else:
            yield from _paired(a, dict(members(x)), b, dict(members(y)))

    def _sharing(self, a: Place, b: Place) -> None:
        """Notes a module or a weight that only one of the files shares with an earlier one."""
        turn = len(self._seen)
        sightings = self.a.first_seen(a, turn), self.b.first_seen(b, turn)
        if sightings[0][0] != sightings[1][0]:
            words = [f"the same as {path_of(at) or 'the top'}" if when < turn else "its own" for when, at in sightings]
            self._add("structure", a, b, *words)

    def _scalars(self, a: Place, b: Place) -> None:
        x, y = a.value, b.value
        if type(x) in (int, float) and type(y) in (int, float):
            allowed = 0 if type(x) is type(y) is int else self.result.tolerance * max(abs(x), abs(y))
            is_same = x == y or (x != x and y != y) or (isfinite(x - y) and abs(x - y) <= allowed)
        else:
            is_same = type(x) is type(y) and x == y
        if not is_same:
            self._add("type" if x in KINDS_BY_CLASS and y in KINDS_BY_CLASS else "field", a, b)

    def _tensors(self, a: Place, b: Place) -> None:
        if isinstance(a.value, Tensor) and a.value.shape and b.value.shape:
            self._sharing(a, b)
        kinds = self.a.saved_kind(a.value), self.b.saved_kind(b.value)
        x, y = (np.asarray(it.array if isinstance(it, Tensor) else it.memory()) for it in (a.value, b.value))
        names = [kind.tensor_name if isinstance(a.value, Tensor) else kind.storage_name for kind in kinds]
        if names[0] != names[1]:
            self._add("type", a, b, *names)
        if x.shape != y.shape:
            self._add("structure", a, b)
        elif isinstance(a.value, Storage) and not kinds[0].is_floating and x.size <= _MOST_SIZES:  # as View's sizes
            if (x != y).any():
                self._add("field", a, b, str(x.tolist()), str(y.tolist()))
        elif all(kind.is_floating for kind in kinds):  # what the cast to the narrower type rounded off is no difference
            narrower = min((np.dtype(kind.dtype) for kind in kinds), key=lambda dtype: dtype.itemsize)
            self._elements(a, x, y, narrower)
        else:
            self._elements(a, x, y)

    def _elements(self, a: Place, x: Any, y: Any, dtype: Any = None) -> None:
        changed, error, largest = 0, 0.0, 0.0
        blocks: Any = np.nditer([x, y], ["external_loop", "buffered", "zerosize_ok"], buffersize=_BLOCK)
        for u, v in blocks:
            u, v = (u, v) if dtype is None else (u.astype(dtype), v.astype(dtype))
            differs = (u != v) & ~(np.isnan(u) & np.isnan(v))
            changed += int(np.count_nonzero(differs))
            u, v = u.astype(float), v.astype(float)
            error = float(np.max(abs(u - v), where=differs, initial=error))
            largest = max(float(np.max(abs(w), where=np.isfinite(w), initial=largest)) for w in (u, v))
        result, relative = self.result, error / largest if largest else error
        result.tensors += 1
        if isfinite(relative) and relative > result.largest_error:
            result.largest_error, result.largest_error_at = relative, path_of(a)
        is_real = "f" in (x.dtype.kind, y.dtype.kind)
        if changed and not (is_real and relative <= result.tolerance):
            words = f"{changed:,} of {describe(x.shape)} elements"
            errors = (error, relative) if isfinite(relative) else (None, None)
            result.differences.append(Change("weights", path_of(a), words, words, *errors))

    def _objects(self, a: Place, b: Place) -> Pairs:
        self._sharing(a, b)
        x, y = a.value, b.value
        was_converted = False
        if x.typename() != y.typename():
            plain_x, plain_y = self.a.on_cpu(x), self.b.on_cpu(y)
            if was_converted := plain_x.typename() == plain_y.typename():
                self._add("type", a, b)
                a, b, x, y = a._replace(value=plain_x), b._replace(value=plain_y), plain_x, plain_y
        if x.typename() != y.typename():
            self._add("structure", a, b)
            if not (_layers(x) and _layers(y)):
                return
        if type(x) is type(y):
            _drop_derived(x, y)
        fields = _settings(x, y), _settings(y, x)
        for u, v in _paired(a, fields[0], b, fields[1]):
            is_one_sided = (u.value is None or v.value is None) and _is_scalar(u.value) and _is_scalar(v.value)
            if not (was_converted and is_one_sided):  # such as cudnn's choice of algorithm
                yield u, v
        positions = _aligned(_layers(x), _layers(y))
        if isinstance(x, gModule) and isinstance(y, gModule):
            self._wiring(a, b, positions)
        yield from (_layers_at(a, b, i, j) for i, j in positions)

    def _wiring(self, a: Place, b: Place, positions: Positions) -> None:
        """Compares what feeds each layer of two graphs. The second's layers go by their positions in the first."""
        names = {(i, j): f"modules[{i + 1}]" if i is not None else "a new layer" for i, j in positions}
        first = _edges(a.value, {i: name for (i, _), name in names.items()})
        second = _edges(b.value, {j: name for (_, j), name in names.items()})
        for i, j in positions:
            if i is not None and j is not None and first[i] != second[j]:
                self._add("structure", *_layers_at(a, b, i, j), f"takes {first[i]}", f"takes {second[j]}")
        if first[-1] != second[-1]:
            self._add("structure", a, b, f"gives {first[-1]}", f"gives {second[-1]}")


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, (str, int, float))


def _category(value: Any) -> type | None:
    """Values of different categories have no parts to compare."""
    if isinstance(value, (list, dict)):
        return dict
    return next((cls for cls in (Tensor, Storage, TorchObject, Record, Function) if isinstance(value, cls)), None)


def _are_reals(x: Any, y: Any) -> bool:
    """Whether two tables are lists of as many numbers, not all whole, which are compared as a tensor is."""
    if not (isinstance(x, list) and isinstance(y, list) and len(x) == len(y) > _MOST_SIZES):
        return False
    return {*map(type, x), *map(type, y)} in ({float}, {int, float})


def _record_parts(record: Record) -> dict[Any, Any]:
    return record.fields if record.fields and len(record.payload) == 1 else dict(enumerate(record.payload, 1))


def _paired(a: Place, x: dict[Any, Any], b: Place, y: dict[Any, Any]) -> Pairs:
    """The entries of two tables, by key. Those whose keys are tables or objects can only be paired in turn."""
    plain = {key for key in [*x, *y] if isinstance(key, _PLAIN_KEYS)}
    for key in sorted(plain, key=lambda key: (True, key) if isinstance(key, (int, float)) else (False, str(key))):
        yield _inside(a, key, x.get(key)), _inside(b, key, y.get(key))
    others = [[[key, value] for key, value in table.items() if key not in plain] for table in (x, y)]
    for u, v in zip_longest(*others):
        yield _inside(a, (u or v)[0], u), _inside(b, (u or v)[0], v)


def _inside(holder: Place, key: Any, value: Any) -> Place:
    return Place(value, key, holder, holder.depth + 1)


def _layers(module: Any) -> list[Any]:
    return module.modules if isinstance(getattr(module, "modules", None), list) else []


def _layers_at(a: Place, b: Place, i: int | None, j: int | None) -> tuple[Place, Place]:
    def at(holder: Place, index: int | None) -> Place:
        return Place(None) if index is None else _inside(holder, ("modules", index + 1), holder.value.modules[index])

    return at(a, i), at(b, j)


def _settings(module: TorchObject, other: TorchObject) -> dict[Any, Any]:
    """The fields that count, without the layers. One that only `other` has gets the value that nil means here."""
    left_out = {"_type", *module.transient_fields(), *other.transient_fields()}
    if _layers(module) or _layers(other):
        left_out.add("modules")
    if isinstance(module, gModule):
        left_out.update(_GRAPH_FIELDS)
    implied = {name: getattr(type(module), name, None) for name in other.fields() if isinstance(name, str)}
    fields = {name: value for name, value in implied.items() if _is_scalar(value)} | module.fields()
    is_empty = {name for name, value in fields.items() if isinstance(value, Tensor) and not value.shape}
    return {name: value for name, value in fields.items() if name not in left_out | is_empty}


def _drop_derived(x: TorchObject, y: TorchObject) -> None:
    """Changes two layers of one class, so that they do not differ in what a forward pass would make anew."""
    count = max(len(_layers(x)), len(_layers(y)))
    are_training = False not in (vars(x).get("train"), vars(y).get("train"))
    for layer in x, y:
        if isinstance(layer, MapTable) and layer.module is not None:
            layer.resize(count)
        elif isinstance(layer, (AbstractRecurrent, Repeater)):
            layer["seqlen"] = None  # another name for rho
        elif isinstance(layer, WeightNorm):  # loading computed it from v and g
            layer.weight.zero()
        elif isinstance(layer, LinearWeightNorm):  # evaluate mode uses the weight that is stored
            layer["norm"] = layer["scale"] = None
            layer["weight"] = None if are_training else layer.weight


def _aligned(x: list[Any], y: list[Any]) -> Positions:
    """Pairs the positions in two lists of layers, so that a layer that was added or removed is one difference."""
    if list(map(_class_of, x)) == list(map(_class_of, y)):
        return [(i, i) for i in range(len(x))]

    def align(left: range, right: range, signatures: list[Callable[[Any], Any]]) -> Positions:
        if not signatures:
            return list(zip_longest(left, right))
        keys = [signatures[0](x[i]) for i in left], [signatures[0](y[j]) for j in right]
        found: Positions = []
        for tag, i, i_end, j, j_end in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():
            found += align(left[i:i_end], right[j:j_end], [] if tag == "equal" else signatures[1:])
        return found

    return align(range(len(x)), range(len(y)), [_class_and_shapes, _class_of])


def _class_of(layer: Any) -> str:
    return typename(layer).rpartition(".")[2] if isinstance(layer, TorchObject) else ""


def _class_and_shapes(layer: Any) -> tuple[Any, ...]:
    weights = layer.own_parameters().values() if isinstance(layer, Module) else ()
    return _class_of(layer), *(weight.shape for weight in weights)


def _edges(graph: gModule, names: dict[int | None, str]) -> list[str]:
    """What each of a graph's modules takes, and lastly what the graph gives, such as `{input[2], modules[3]}`."""
    taken: dict[int | None, list[str]] = {target: [] for target in [*range(1, len(graph.modules) + 1), None]}
    for source, target, part in wires(graph):
        taken[target].append(("input" if source is None else names[source - 1]) + (f"[{part}]" if part else ""))
    return [sources[0] if len(sources) == 1 else f"{{{', '.join(sources)}}}" for sources in taken.values()]
