"""A user's own port of a model against a capture: a PyTorch module, an ONNX model, a file or any callable."""

from __future__ import annotations

import copy
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nn.core import TorchObject
from nn.core.nested import as_tensors, leaves, map_tensors, mapped, summary, tensors
from nn.errors import ArgumentError, Error, FormatError, printable
from nn.io.extras import load_plugin, required
from nn.t7.paths import listed
from nn.testing.causes import mode_causes
from nn.testing.compare import Tolerance, compare, host_array, shape_of
from nn.testing.hooks import dotted
from nn.testing.pairing import Value, layer_rows, parameter_rows
from nn.testing.reference import Call, Reference, Settings
from nn.testing.replay import layer_row, skipped_gradients, skipped_rows
from nn.testing.report import Report, Row, assign_status
from nn.testing.tracing import Operation, arguments_for, as_array, intercepting, torch_tensors

T = TypeVar("T")

_MOST_NAMES = 12
_FATAL_ONLY = 4
_ONLY_GRADIENTS = (
    "Only gradients differ. That need not be the port's fault: Torch7's are not the true derivative where a layer "
    "adds a penalty, or overwrites a value by working in place or by running twice."
)


@dataclass
class Run:
    """A port's output, and each value that a named layer gave, in turn."""

    output: Any
    layers: Mapping[str, list[Any]]
    values: list[Value] = field(default_factory=list)
    """All that it computed on the way, if that was asked for."""
    backward: Callable[[Tolerance], list[Row]] | None = None


def is_port(model: Any) -> bool:
    return _is_onnx(model) or _is_file(model, ".py") or (callable(model) and not isinstance(model, TorchObject))


def _port_in(path: Any) -> Any:
    """Runs a Python file, and gives what its `load` returns, or else the one PyTorch module that it has made."""
    names = vars(load_plugin(path, "port"))
    if callable(load := names.get("load")) and getattr(load, "__module__", None) == names["__name__"]:
        found = [load()]
    else:
        made = set(filter(_is_pytorch, names.values()))
        found = list(made - {inner for outer in made for inner in outer.modules() if inner is not outer})
    if len(found) != 1 or not callable(found[0]):
        raise ArgumentError(f"{path} must define load(), which returns the model with its weights, or make one module")
    return found[0]


def port_report(port: Any, reference: Reference, layers: Mapping[Any, Any], settings: Settings) -> Report:
    if _is_file(port, ".py"):
        try:
            return port_report(_port_in(port), reference, layers, settings)
        except Error:
            raise
        except Exception as error:  # the user's code may raise anything
            raise ArgumentError(f"the port {port} failed: {type(error).__name__}: {error}") from error
    sources = {_call_named(str(path), reference): source for path, source in layers.items()}
    if len(sources) < len(layers):
        raise ArgumentError("two of the mapped layers are the same layer of the capture")
    if settings.mode and not _is_pytorch(port):
        raise ArgumentError("the mode of an ONNX model or of a function cannot be set")
    report = _compared(port, reference, sources, settings)
    if not report and _is_pytorch(port):
        report.causes = mode_causes(settings, lambda other: _compared(port, reference, sources, other).rows)
        if not report.causes and all(row.section == "gradient" for row in report.rows if row.failed):
            report.notes.append(_ONLY_GRADIENTS)
    paired = sum(row.section == "layer" and bool(row.path) for row in report.rows)
    if unpaired := sum(bool(call.keys) for call in reference.calls) - paired:
        how = "are not mapped" if sources else "were not paired with a value of the port"
        report.notes.append(f"Layers in the capture that {how}, and were not compared: {unpaired}.")
    return report


def _compared(port: Any, reference: Reference, sources: dict[Call, Any], settings: Settings) -> Report:
    names = {_split(source)[0] for source in sources.values() if not callable(source)}
    sizes = set() if sources else {x.nElement() for call in reference.calls for x in tensors(call.output)}
    if _is_pytorch(port):
        kind, run = "PyTorch", _run_pytorch(port, reference, names, sizes, settings.mode or reference.mode)
    elif _is_onnx(port):
        kind, run = "ONNX Runtime", _run_onnx(port, reference.input, names, sizes)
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
    rows = assign_status([row for row, _, _ in pairs], tolerance)
    matches = not rows[-1].failed
    if run.values:
        rows = layer_rows(reference.calls, run.values, tolerance, output_matches=matches) + rows
    rest = skipped_rows(
        reference, "the output differs" if run.backward and not matches else "a port is only run forward"
    )
    if run.backward and matches:
        rest = [*run.backward(tolerance), *[row for row in rest if row.section != "gradient"]]
    rows = assign_status(rows + rest, tolerance)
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


def _is_file(value: Any, suffix: str) -> bool:
    return isinstance(value, (str, os.PathLike)) and os.fsdecode(value).lower().endswith(suffix)


def _is_onnx(value: Any) -> bool:
    return _is_file(value, ".onnx") or isinstance(value, getattr(sys.modules.get("onnx"), "ModelProto", ()))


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


def _copy_in(mode: str, module: Any) -> Any:
    """A copy, since a run in training mode would move the module's statistics."""
    module = copy.deepcopy(module)
    return module if mode == "saved" else module.train(mode == "training")


def _run_pytorch(module: Any, reference: Reference, names: Collection[str], sizes: Collection[int], mode: str) -> Run:
    """Keeps the outputs of the submodules with these `names`, and every value of one of these `sizes`."""
    torch, original, module = sys.modules["torch"], module, _copy_in(mode, module)
    children = dict(module.named_modules(remove_duplicate=False))
    _require_known(names, children, "the port")
    seen: dict[str, list[Any]] = defaultdict(list)

    def keep(name: str, _module: Any, _input: Any, output: Any) -> None:
        seen[name].append(_copied_out(output))

    for name in names:
        children[name].register_forward_hook(partial(keep, name))
    inputs = arguments_for(module, reference.input)
    values = [Value("input", as_array(x)) for x in inputs if sizes]

    def note(operation: Operation) -> Any:
        result = operation.run()
        values.extend(Value(operation.name, as_array(x)) for x in torch_tensors(result) if x.numel() in sizes)
        return result

    with torch.no_grad(), intercepting(module, note):
        output = module(*inputs)
    backward = None if reference.gradOutput is None else partial(_gradient_rows, original, mode, reference)
    return Run(_copied_out(output), seen, values, backward)


def _gradient_rows(module: Any, mode: str, reference: Reference, tolerance: Tolerance) -> list[Row]:
    """Runs the port again, and takes Torch7's gradOutput back through it."""
    module = _copy_in(mode, module)
    torch, inputs = sys.modules["torch"], arguments_for(module, reference.input)
    for tensor in [*inputs, *module.parameters()]:
        tensor.requires_grad_(tensor.is_floating_point()).grad = None
    try:
        with torch.enable_grad():
            outputs = torch_tensors(module(*[x.clone() for x in inputs]))  # copies, which the port may overwrite
            pairs = zip(outputs, map(host_array, tensors(reference.gradOutput)), strict=True)
            total: Any = sum((y.flatten() * y.new_tensor(grad).flatten()).sum() for y, grad in pairs)
            total.backward()
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        return skipped_gradients(reference, f"the port cannot be differentiated: {reason}")

    def gradient(tensor: Any) -> Any:
        return as_array(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)

    values = [Value(name, gradient(tensor) * reference.scale) for name, tensor in module.named_parameters()]
    rows, wanted = parameter_rows(tensors(reference.gradParameters), values, tolerance), tensors(reference.gradInput)
    if wanted:
        row = Row("gradient", "", "gradInput", shape_of(reference.gradInput))
        # Torch7 leaves a gradient that it does not compute empty.
        both = [(gradient(x), host_array(want)) for x, want in zip(inputs, wanted) if x.numel() == want.nElement()]
        if both and len(wanted) == len(inputs):
            got = [ours.reshape(theirs.shape).astype(theirs.dtype) for ours, theirs in both]
            row.error = compare(_flat(got), _flat([theirs for _, theirs in both]), tolerance.floor)
        else:
            row.note = "Torch7's does not have the input's form"
        rows.append(row)
    return rows


def onnx_session(model: str | bytes) -> Any:
    """A session of ONNX Runtime on the CPU, for a path or a serialized model."""
    runtime = required("onnxruntime", "Running an ONNX model")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # an error is raised as well as logged
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _run_onnx(source: Any, input: Any, names: Collection[str], sizes: Collection[int]) -> Run:
    onnx = required("onnx", "Verifying an ONNX model")
    is_file = not isinstance(source, onnx.ModelProto)
    try:
        model = onnx.load(os.fspath(source)) if is_file else copy.deepcopy(source)
        computed = [name for node in model.graph.node for name in node.output if name]
        _require_known(names, computed, "the ONNX graph")
        kept = computed if sizes else names
        outputs = [value.name for value in model.graph.output]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in kept if name not in outputs)
        session = onnx_session(model.SerializeToString())
        wanted, arrays = [value.name for value in session.get_inputs()], list(map(host_array, leaves(input)))
        if len(wanted) != len(arrays):
            raise ArgumentError(f"the ONNX model takes {len(wanted)} inputs, and the reference has {len(arrays)}")
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        feed = {name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name, x in zip(wanted, arrays)}
        results = dict(zip([*outputs, *kept], session.run([*outputs, *kept], feed)))
    except (Error, OSError):
        raise
    except Exception as error:  # those of protobuf and ONNX Runtime have no other base in common
        raise FormatError(f"the ONNX model cannot be run on this input: {printable(str(error))}") from error
    every = [*feed.items(), *[(name, results[name]) for name in kept]]
    values = [Value(name, array) for name, array in every if getattr(array, "size", None) in sizes]
    layers = {name: [_copied_out(results[name])] for name in names}
    return Run(_copied_out([results[name] for name in outputs]), layers, values)
