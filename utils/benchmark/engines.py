"""Times one engine on one saved workload, in a process of its own so that no two thread pools meet.

python -m utils.benchmark.engines ENGINE FOLDER SECONDS
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import nn

Job = Callable[[], Any]


def predict(folder: Path, x: np.ndarray) -> Job:
    model = nn.load(folder / "model.t7")
    return lambda: model.predict(x)


def predict_without_fast(folder: Path, x: np.ndarray) -> Job:
    sys.modules.update(llvmlite=None, threadpoolctl=None)  # as if they were not installed
    return predict(folder, x)


def forward(folder: Path, x: np.ndarray) -> Job:
    model, input = nn.load(folder / "model.t7"), nn.torch.FloatTensor(x)
    return lambda: model.forward(input)


def train(folder: Path, x: np.ndarray) -> Job:
    model, input = nn.load(folder / "model.t7").training(), nn.torch.FloatTensor(x)
    grad = model.forward(input).clone()

    def step() -> Any:
        output = model.forward(input)
        model.backward(input, grad)
        return output

    return step


def copy(folder: Path, x: np.ndarray) -> Job:
    target = np.empty_like(x)
    return lambda: np.copyto(target, x)


def pytorch(folder: Path, x: np.ndarray, channels_last: bool = False) -> Job:
    import torch

    model, input = nn.export.to_pytorch(nn.load(folder / "model.t7"), x).eval(), torch.from_numpy(x)
    if channels_last:
        model, input = (value.to(memory_format=torch.channels_last) for value in (model, input))
    return torch.inference_mode()(lambda: model(input))


def pytorch_channels_last(folder: Path, x: np.ndarray) -> Job:
    return pytorch(folder, x, channels_last=True)


def pytorch_max(folder: Path, x: np.ndarray) -> Job:
    import torch

    axis, input = nn.load(folder / "model.t7").dimension - 1, torch.from_numpy(x).requires_grad_()
    grad = input.max(axis).values.detach()

    def step() -> Any:
        output = input.max(axis).values
        torch.autograd.grad(output, input, grad)
        return output.detach()

    return step


def onnx_file(folder: Path, x: np.ndarray) -> Path:
    """With fixed sizes, for which the runtimes plan best."""
    if not (path := folder / "model.onnx").exists():
        nn.export.to_onnx(nn.load(folder / "model.t7"), x, path, dynamic=False)
    return path


def onnxruntime(folder: Path, x: np.ndarray) -> Job:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = nn.torch.getnumthreads()
    session = InferenceSession(onnx_file(folder, x), options)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)[0]


def openvino(folder: Path, x: np.ndarray) -> Job:
    from openvino import Core

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": nn.torch.getnumthreads()}
    request = Core().compile_model(onnx_file(folder, x), "CPU", settings).create_infer_request()
    return lambda: request.infer([x])[0]


def opencv(folder: Path, x: np.ndarray) -> Job:
    import cv2

    net = cv2.dnn.readNetFromTorch(str(folder / "model.t7"))

    def step() -> Any:
        net.setInput(x)
        return net.forward()

    return step


ENGINES = {
    engine.__name__: engine
    for engine in (
        *(predict, predict_without_fast, forward, train, copy),
        *(pytorch, pytorch_channels_last, pytorch_max, onnxruntime, openvino, opencv),
    )
}


def best_time(job: Job, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def main(engine: str, place: str, seconds: str) -> None:
    folder = Path(place)
    job = ENGINES[engine](folder, nn.load(folder / "input.t7").numpy())
    nn.torch.manualSeed(1)
    output = job()
    if output is not None:
        nn.save(folder / "output.t7", nn.torch.FloatTensor(np.asarray(output).copy()))
    print(best_time(job, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
