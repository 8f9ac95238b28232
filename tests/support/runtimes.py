"""An ONNX file as a function from arrays to a list of arrays, on each of three runtimes."""

from functools import cache

import numpy as np
import pytest


def onnx_runtime(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def onnx_reference(path):
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator(str(path))

    def run(*arrays):
        with np.errstate(all="ignore"):
            return evaluator.run(None, dict(zip(evaluator.input_names, arrays, strict=True)))

    return run


@cache
def _core():
    return pytest.importorskip("openvino").Core()


def openvino(path):
    model = _core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = [port.name for port in pytest.importorskip("onnx").load(path).graph.input]

    def run(*arrays):
        feed = dict(zip(names, arrays, strict=True))
        used = {port: feed[name] for port in model.inputs for name in port.names & feed.keys()}
        return list(model(used).to_tuple())

    return run


RUNTIMES = [onnx_runtime, onnx_reference, openvino]
