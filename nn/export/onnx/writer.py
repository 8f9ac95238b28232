"""Turns the builder's plain values into ONNX's messages, writes the file, and runs it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nn._version import __version__
from nn.errors import ArgumentError, ExportError
from nn.export.lowering import folded_for_inference
from nn.export.onnx import layers  # noqa: F401 (fills the table)
from nn.export.onnx.builder import Builder, LoopBody, Operator
from nn.export.onnx.operators import OPSET, TABLE
from nn.export.original import Arrays
from nn.export.program import Port, Program
from nn.io.extras import required
from nn.testing.ports import onnx_session
from nn.trace.rewrite import rewritten
from nn.trace.simplify import inline

_IR_VERSION = 8  # the one that came with the opset, which older runtimes can read
_MOST_INLINE = 2**31 - 2**26  # a protobuf message holds under 2 GiB
_LEAST_EXTERNAL = 1024
_PAGE = 4096


def write_onnx(program: Program, path: Path, external_data: bool | None = None) -> list[str]:
    """Writes the model to `path`, and its weights to `path` + ".data" if they are external. Returns its caveats."""
    onnx = required("onnx", "Exporting to ONNX")
    inputs, outputs = program.port_names()
    # A mask adds a column to a recurrence's weights, which must be constants again when the table sees them.
    graph = rewritten(program.graph, inline("masked_scan"))
    graph = folded_for_inference(TABLE.lowered(folded_for_inference(graph)))
    built = Builder(graph, TABLE, inputs, outputs, program.guards)
    if external_data is None:
        external_data = sum(array.nbytes for array in built.initializers.values()) > _MOST_INLINE
    if external_data and str(path).encode(errors="ignore").decode() != str(path):
        raise ArgumentError("ONNX can open external weights only by a path that is valid UTF-8; choose another")

    def declared(name: str, port: Port) -> Any:
        sizes = [program.axis_name(size) for size in port.value.shape]
        shape = [f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(sizes)]
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(port.value.dtype), shape)

    model = onnx.helper.make_model(
        onnx.helper.make_graph(
            [_node(onnx, operator) for operator in built.operators],
            "model",
            list(map(declared, inputs, program.inputs)),
            list(map(declared, outputs, program.outputs)),
        ),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="torch7-nn",
        producer_version=__version__,
        doc_string="\n".join(["Converted from Torch7.", *program.summary()]),
    )
    for name, array in built.initializers.items():
        outside = external_data and array.nbytes >= _LEAST_EXTERNAL
        tensor = _external(onnx, array, path) if outside else onnx.numpy_helper.from_array(array)
        tensor.name = name
        model.graph.initializer.append(tensor)
    serialized = model.SerializeToString()
    path.write_bytes(serialized)
    try:
        onnx.checker.check_model(str(path) if external_data else serialized, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"ONNX cannot express this model: {error}") from error
    return list(_opencv_caveats(built.operators, bool(program.axis_names)))


def _opencv_caveats(operators: list[Operator], is_dynamic: bool) -> Iterator[str]:
    if is_dynamic and any(operator.kind in ("Shape", "Concat") for operator in operators):
        yield "OpenCV 4 may not load this file, whose sizes are dynamic; for it, convert with --static."
    for kind, _, _, attributes in operators:
        counts_padding = attributes.get("count_include_pad") and any(attributes["pads"])
        if counts_padding or (kind == "MaxPool" and "dilations" in attributes):
            yield "OpenCV 4 gives other numbers for a pooling in this file, which is dilated or counts its padding."
            return


def _node(onnx: Any, operator: Operator) -> Any:
    def attribute(value: Any) -> Any:
        if isinstance(value, LoopBody):
            return _subgraph(onnx, value)
        if isinstance(value, np.dtype):
            return onnx.helper.np_dtype_to_tensor_dtype(value)
        return onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

    attributes = {key: attribute(value) for key, value in operator.attributes.items()}
    return onnx.helper.make_node(operator.kind, operator.inputs, operator.outputs, operator.outputs[0], **attributes)


def _subgraph(onnx: Any, body: LoopBody) -> Any:
    scalars: list[Any] = [(onnx.TensorProto.INT64, []), (onnx.TensorProto.BOOL, [])]  # the step, and whether to go on
    types = scalars + [(onnx.helper.np_dtype_to_tensor_dtype(body.dtype), [None, None])] * len(body.outputs)
    inputs = [onnx.helper.make_tensor_value_info(name, *kind) for name, kind in zip(body.inputs, types)]
    outputs = [onnx.helper.make_tensor_value_info(name, *kind) for name, kind in zip(body.outputs, types[1:])]
    return onnx.helper.make_graph([_node(onnx, operator) for operator in body.operators], "step", inputs, outputs)


def _external(onnx: Any, array: np.ndarray[Any, Any], path: Path) -> Any:
    """Appends an array to the data file, on a page of its own so that it can be mapped, and describes it."""
    location = f"{path.name}.data"
    with path.with_name(location).open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE))
        place = {"location": location, "offset": file.tell(), "length": array.nbytes}
        file.write((array if sys.byteorder == "little" else array.byteswap()).data)
    tensor = onnx.TensorProto(dims=array.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def load_onnx(path: Path) -> Callable[[Arrays], Arrays]:
    """The model as a function from its flat inputs to its flat outputs."""
    has_external_data = path.with_name(f"{path.name}.data").exists()
    session = onnx_session(str(path) if has_external_data else path.read_bytes())  # it takes no path but UTF-8
    names = [port.name for port in session.get_inputs()]
    return lambda arrays: list(session.run(None, dict(zip(names, arrays))))
