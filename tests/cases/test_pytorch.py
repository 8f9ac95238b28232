"""Torch7's outputs and gradients from the PyTorch export, in evaluate mode and in training mode."""

from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import pytest

import nn
from nn.export.checks import second_example
from nn.export.original import forward, unwarned
from nn.export.program import Program
from nn.export.pytorch.source import Source
from nn.export.pytorch.training import training_gaps
from tests.cases.recorded import TOLERANCE, arrays, assert_close, is_inference, is_module, only

torch = pytest.importorskip("torch")

OTHER_GRADIENTS = {
    "Lua's backward ignores that a value was overwritten": [
        "buffers/[AILN]*",
        "buffers/FastLSTM-*",
        "buffers/S*",
        "buffers/output-*",
        "buffers/torchrnn-*",
        "container/ConcatTable-2",
        "container/ParallelTable-4",
        "container/overwritten-[678]",
        "container/overwritten-11",
        "graph/in-place-1",
        "random/graph-2",
        "random/sequence-3",
        "random/volume-1",
        "overwritten/input-[CFNP]*",
        "overwritten/input-Euclidean-2",
        "overwritten/input-LogSigmoid-1",
        "overwritten/input-Spatial[CD]*",
        "overwritten/output-*",
    ],
    "Lua hands a Transpose its gradOutput in another shape": ["overwritten/sum-by-count-1"],
    "Lua applies `scale` in part or not at all": ["container/DepthConcat-3", "simple/Bilinear-3", "simple/Cosine-[24]"],
    "Lua adds about 1e-7 to a divisor": ["*/*Euclidean-*", "table/PairwiseDistance-[146]"],
    "Lua divides by a float32 going forward only": ["packages/nnx-SpatialReSamplingEx-3"],
    "Lua masks the output and not the gradient": ["simple/Dropout-7"],
    "Lua does not list the classifier's parameters": ["packages/nnx-SpatialClassifier-inside-1"],
    "Lua leaves some gradients out": ["container/Concat-5", "container/MapTable-2", "core/SelectTable-13"],
    "Lua's gradInput is a dense table of pairs": ["simple/SparseLinear-[235]"],
    "Lua divides by x or by a norm that is floored": ["transfer/Power-5", "simple/LinearWeightNorm-4"],
    "Lua gives the row of zeros a gradient, and then clears the row": ["*/*LookupTableMaskZero-*", "rnn2/LookupRNN-*"],
    "it draws other random numbers than masks": ["*/*FractionalMaxPooling-*", "transfer/RReLU-[12]", "*/*GenNoise-*"],
    "it scores classes that are drawn at random": ["rnn2/NCEModule-*"],
    "PyTorch keeps a NaN that Torch7 drops": ["transfer/HardTanh-4", "transfer/ReLU-3"],
    "a number goes in or out": ["simple/OneHot-3", "table/CriterionTable-*"],
}


def is_among(case, patterns):
    return any(fnmatchcase(str(case), pattern) for pattern in patterns)


def has_gradients(case):
    others = [pattern for patterns in OTHER_GRADIENTS.values() for pattern in patterns]
    return is_module(case) and "gradOutput" in case.ref and not is_among(case, others)


@pytest.fixture
def masks_of_torch7(monkeypatch):
    """Makes PyTorch's dropout draw from Torch7's random stream."""

    def dropout(map_rank, x, p, training=True, inplace=False):
        if not training or not (p or map_rank):
            return x
        shape = (*x.shape[: x.dim() - map_rank], *[1] * map_rank)
        return x * torch.from_numpy(nn.ops.bernoulli(shape, 1 - p, np.float64, "cpu")).to(x.dtype) / (1 - p)

    for name, map_rank in ("dropout", 0), ("dropout2d", 2), ("dropout3d", 3):
        monkeypatch.setattr(torch.nn.functional, name, partial(dropout, map_rank))


@only(lambda case: is_inference(case) or has_gradients(case))
def test_pytorch(case, masks_of_torch7):
    model = case.load()
    before, program = model.clone(), Program(model, case.input())
    net = Source(program).module()
    assert model.equals(before)
    # A model in double may hold a part in float.
    tolerance = max([case.tolerance, *[TOLERANCE["float32"] for p in net.parameters() if p.dtype == torch.float32]])
    if is_inference(case):
        check_output(net, case.input(), case.ref["output"], tolerance)
        if (other := second_example(program)) is not None:
            with unwarned():
                check_output(net, other, forward(model, other, ()), tolerance)
    if gaps := training_gaps(model):
        assert all(gap in " ".join(net.__doc__.split()) for gap in gaps)
    elif has_gradients(case):
        check_gradients(net.train(not is_inference(case)), case, tolerance)


def check_output(net, input, output, tolerance):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays(input)]
    outputs = net(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    assert_close([y.detach().numpy() for y in outputs], arrays(output), tolerance)
    return inputs, outputs


def check_gradients(net, case, tolerance):
    ref = case.ref
    nn.torch.manualSeed(ref["seed"])
    inputs, outputs = check_output(net, case.input(), ref["output"], tolerance)
    pairs = zip(outputs, arrays(ref["gradOutput"]), strict=True)
    total = sum((y.flatten() * torch.from_numpy(grad).flatten()).sum() for y, grad in pairs)
    if total.requires_grad:
        total.backward()
    for x, want in zip(inputs, arrays(ref.get("gradInput"))):
        if x.requires_grad and want.size:
            assert_close(gradient(x), want.reshape(x.shape), tolerance, "gradInput")
    if ref.get("gradParameters"):
        want = Source(Program(holding_gradients(case), case.input())).weights()
        for name, parameter in net.named_parameters():
            assert_close(gradient(parameter), want[name], tolerance, name)
        # So that a weight cannot go missing: together they have all of Torch7's gradient.
        assert_close(sum(np.square(gradient(p)).sum() for p in net.parameters()), squared_norm(case), 10 * tolerance)
    for field in {"running_mean", "running_var"}.intersection(ref.get("state") or {}):
        if hasattr(net, "bn"):
            assert_close(getattr(net.bn, field).numpy(), ref["state"][field], tolerance, field)


def gradient(tensor):
    return (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad).numpy()


def holding_gradients(case):
    """The model with Torch7's gradients for its parameters, so that its export has them in PyTorch's layout."""
    model = case.load()
    weights, gradients = model.parameters()
    for tensor in weights:
        tensor.zero()
    for weight, recorded in by_place(gradients, zip(weights, case.ref["gradParameters"])):
        np.asarray(weight)[...] += recorded.reshape(weight.shape) / case.ref["scale"]
    return model


def squared_norm(case):
    weights = holding_gradients(case).parameters()[0]
    return float(sum(np.square(np.asarray(weight)).sum() for weight in by_place(weights, weights)))


def by_place(tensors, values):
    """One of the values for each of the tensors that is not shared with another."""
    return dict(zip([(tensor.storage(), tensor.storageOffset()) for tensor in tensors], values)).values()
