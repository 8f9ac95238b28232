"""What a run must do at the least, and how fast this machine can do it."""

from typing import NamedTuple

import numpy as np

import nn
from nn.core.recording import record
from nn.engine.fusion import optimised
from nn.engine.plan import multiplications
from utils.benchmark.engines import best_time


class Work(NamedTuple):
    multiplications: float
    bytes: float


def machine_rates() -> Work:
    """In a second: NumPy's SGEMM on large matrices, and its SGEMV on one that no cache holds."""
    square, tall = np.ones((2048, 2048), "f"), np.ones((1 << 16, 2048), "f")
    return Work(2048**3 / best_time(lambda: square @ square, 2), tall.nbytes / best_time(lambda: tall @ square[0], 2))


def least_work(model: nn.Module, x: np.ndarray) -> Work:
    """The products as they are defined, and one pass over the weights, the input and the output."""
    graph = record(model, nn.torch.as_tensor(x)).graph
    elements = sum(weight.nElement() for weight in model.parameters()[0])
    elements += sum(value.size for value in (*graph.inputs, *graph.outputs))
    return Work(sum(map(multiplications, graph.nodes)), 4 * elements)


def largest_live_activations(model: nn.Module, x: np.ndarray) -> int:
    """The most bytes that are needed at one time, once each layer is fused with its norm, sum and activation."""
    graph = optimised(record(model, nn.torch.as_tensor(x)).graph, {})
    first = {value: place for place, node in enumerate(graph.nodes) for value in node.outputs}
    last = {value: place for place, node in enumerate(graph.nodes) for value in (*node.outputs, *node.inputs)}
    live = np.zeros(len(graph.nodes), int)
    for value in (*graph.inputs, *first):
        live[first.get(value, 0) : last[value] + 1] += value.size * value.dtype.itemsize
    return int(live.max())
