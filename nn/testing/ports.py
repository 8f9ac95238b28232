"""A user's own port of a model against a capture: a PyTorch module, an ONNX model or any callable."""

from __future__ import annotations

import copy
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nn.core import TorchObject
from nn.core.nested import as_tensors, leaves, map_tensors, mapped, summary, tensors
from nn.errors import ArgumentError, Error, FormatError, printable
from nn.io.extras import required
from nn.t7.paths import listed
from nn.testing.causes import mode_causes
from nn.testing.compare import compare, host_array, shape_of
from nn.testing.hooks import dotted
from nn.testing.reference import Call, Reference, Settings
from nn.testing.replay import layer_row, skipped_rows
from nn.testing.report import Report, Row, assign_status

T = TypeVar("T")

_MOST_NAMES = 12
_FATAL_ONLY = 4


@dataclass
class Run:
    """A port's output, and each value that a named layer gave, in turn."""

    output: Any
    layers: Mapping[str, list[Any]]


def is_port(model: Any) -> bool:
    return _is_onnx(model) or (callable(model) and not isinstance(model, TorchObject))


def port_report(port: Any, reference: Reference, layers: Mapping[Any, Any], settings: Settings) -> Report:
    sources = {_call_named(str(path), reference): source for path, source in layers.items()}
    if len(sources) < len(layers):
        raise ArgumentError("two of the mapped layers are the same layer of the capture")
    if settings.mode and not _is_pytorch(port):
        raise ArgumentError("the mode of an ONNX model or of a function cannot be set")
    report = _compared(port, reference, sources, settings)
    if not report and _is_pytorch(port):
        report.causes = mode_causes(settings, lambda other: _compared(port, reference, sources, other).rows)
    unmapped = sum(bool(call.keys) and call not in sources for call in reference.calls)
    if unmapped:
        report.notes = [f"Layers in the capture that are not mapped, and were not compared: {unmapped}."]
    return report


def _compared(port: Any, reference: Reference, sources: dict[Call, Any], settings: Settings) -> Report:
    names = {_split(source)[0] for source in sources.values() if not callable(source)}
    if _is_pytorch(port):
        kind, run = "PyTorch", _run_pytorch(port, reference.input, names, settings.mode or reference.mode)
    elif _is_onnx(port):
        kind, run = "ONNX Runtime", _run_onnx(port, reference.input, names)
    elif names:
        raise ArgumentError("a function has no named layers: map each path to a function of the input")
    else:
        kind, run = "a function", Run(_called(port, reference.input), {})
    pairs = []
    for call in filter(sources.__contains__, reference.calls):
        source, row = sources[call], layer_row(call)
        if callable(source):
            pairs.append((row, _called(source, reference.input), call.output))
        else:
            row.name = source
            pairs.append((row, _nth_call(source, run.layers[_split(source)[0]], "the port"), call.output))
    pairs.append((Row("output", "", "output", shape_of(reference.output)), run.output, reference.output))

    dtypes = [tensor.dtype for tensor in tensors([got for _, got, _ in pairs]) if tensor.kind.is_floating]
    tolerance = settings.tolerance_for(reference, *dtypes)
    for row, got, want in pairs:
        row.error = compare(_flat(got), _flat(want), tolerance.floor, same_type=False)
    rows = assign_status([row for row, _, _ in pairs], tolerance) + skipped_rows(
        reference, "a port is only run forward"
    )
    title = getattr(port, "__name__", type(port).__name__)
    return Report(title, reference.name, tolerance, [kind, f"input {summary(reference.input)}"], rows)


def _flat(value: Any) -> Any:
    """Other frameworks have no nested tables, so only the tensors and their order count."""
    found = leaves(value)
    return found[0] if len(found) == 1 else found


# Names


def _split(name: Any) -> tuple[str, int | None]:
    """A name such as "relu#2", the second call of relu, in its two parts."""
    if not isinstance(name, str):
        raise ArgumentError(f"a layer is mapped to a name or to a function, got {summary(name)}")
    head, mark, turn = name.rpartition("#")
    return (head, int(turn)) if mark and turn.isdecimal() else (name, None)


def _nth_call(name: str, calls: list[T], owner: str) -> T:
    head, turn = _split(name)
    if turn is None and len(calls) > 1:
        raise ArgumentError(f"{owner} runs {head!r} {len(calls)} times: name one call, as in {head + '#1'!r}")
    if not calls or not 1 <= (1 if turn is None else turn) <= len(calls):
        raise ArgumentError(f"there is no {name!r}: {owner} runs {head!r} {len(calls)} times")
    return calls[(turn or 1) - 1]


def _require_known(names: Collection[str], known: Collection[str], owner: str) -> None:
    for name in sorted(set(names) - set(known)):
        others = listed([printable(other) for other in known if other], _MOST_NAMES)
        raise ArgumentError(f"{owner} has no layer {name!r}. It has {others or 'none'}")


def _call_named(name: str, reference: Reference) -> Call:
    """The call at a path such as "2.1", or else that of the layer or graph node with this name."""
    head, paths = _split(name)[0], dict.fromkeys(dotted(call.keys) for call in reference.calls)
    calls = [call for call in reference.calls if head == (dotted(call.keys) if head in paths else call.name)]
    if not calls:
        _require_known([head], paths, "the reference")
    return _nth_call(name, calls, "the reference")


# Running


def _is_pytorch(value: Any) -> bool:
    return isinstance(value, getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ()))


def _is_onnx(value: Any) -> bool:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value).lower().endswith(".onnx")
    return isinstance(value, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def _copied_out(value: Any) -> Any:
    """Copies of a port's results, before a layer that works in place can change them."""

    def take(leaf: Any) -> Any:
        if hasattr(leaf, "detach") and hasattr(leaf, "cpu"):
            leaf = leaf.detach().cpu().numpy()
        if not hasattr(leaf, "__array__"):
            return leaf
        array = np.array(leaf)
        return array if array.ndim else array.item()

    return as_tensors(mapped(take, value))


def _called(function: Callable[[Any], Any], input: Any) -> Any:
    return _copied_out(function(map_tensors(lambda tensor: host_array(tensor).copy(), input)))


def _run_pytorch(module: Any, input: Any, names: Collection[str], mode: str) -> Run:
    torch, module = sys.modules["torch"], copy.deepcopy(module)  # training mode would move its statistics
    if mode != "saved":
        module.train(mode == "training")
    children = dict(module.named_modules(remove_duplicate=False))
    _require_known(names, children, "the port")
    seen: dict[str, list[Any]] = defaultdict(list)

    def keep(name: str, _module: Any, _input: Any, output: Any) -> None:
        seen[name].append(_copied_out(output))

    for name in names:
        children[name].register_forward_hook(partial(keep, name))
    like = next((x for x in [*module.parameters(), *module.buffers()] if x.is_floating_point()), None)
    arguments = [torch.tensor(host_array(leaf)) for leaf in leaves(input)]
    if like is not None:
        arguments = [x.to(like) if x.is_floating_point() else x.to(like.device) for x in arguments]
    with torch.no_grad():
        return Run(_copied_out(module(*arguments)), seen)


def onnx_session(model: str | bytes) -> Any:
    """A session of ONNX Runtime on the CPU, for a path or a serialized model."""
    runtime = required("onnxruntime", "Running an ONNX model")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # an error is raised as well as logged
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _run_onnx(source: Any, input: Any, names: Collection[str]) -> Run:
    onnx = required("onnx", "Verifying an ONNX model")
    is_file = not isinstance(source, onnx.ModelProto)
    try:
        model = onnx.load(os.fspath(source)) if is_file else copy.deepcopy(source)
        _require_known(names, [name for node in model.graph.node for name in node.output], "the ONNX graph")
        outputs = [value.name for value in model.graph.output]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
        session = onnx_session(model.SerializeToString())
        wanted, arrays = [value.name for value in session.get_inputs()], list(map(host_array, leaves(input)))
        if len(wanted) != len(arrays):
            raise ArgumentError(f"the ONNX model takes {len(wanted)} inputs, and the reference has {len(arrays)}")
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        feed = {name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, x in zip(wanted, arrays)}
        results = dict(zip([*outputs, *names], session.run([*outputs, *names], feed)))
    except (Error, OSError):
        raise
    except Exception as error:  # those of protobuf and ONNX Runtime have no other base in common
        raise FormatError(f"the ONNX model cannot be run on this input: {printable(str(error))}") from error
    return Run(_copied_out([results[name] for name in outputs]), {name: [_copied_out(results[name])] for name in names})
