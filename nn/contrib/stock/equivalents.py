"""For each class that stock nn can imitate, a function that gives the imitation, or None if this object has none."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from math import inf
from typing import Any

from nn import criteria
from nn.contrib import cudnn, cunn, dpnn, inn, legacy, style_transfer, w2nn
from nn.contrib.base import concat_table, sequential
from nn.contrib.recurrent import char_rnn
from nn.core import Layer, Module, ViewLayer
from nn.core.buffers import emptied
from nn.graph import gModule
from nn.modules import containers, simple, table, transfer, windowed
from nn.modules.containers import Concat, Sequential
from nn.modules.transfer.elementwise import Activation
from nn.modules.windowed.pooling import AveragePooling
from nn.t7.traverse import walk
from nn.torch import LongTensor, Tensor


class Wiring:
    """Knows which module feeds which, wherever nothing else reads the same output."""

    def __init__(self, root: Any) -> None:
        self._feeders: dict[Module, Module | None] = {}
        self._openers: dict[Module, Module] = {}
        self._inside: set[Module] = set()
        for item in walk(root):
            if isinstance(item, Module):
                self._inside.update(child for _, child in item.children())
            if type(item) is Sequential and item.modules:
                self._openers[item.modules[0]] = item
                self._feeders.update((second, first) for first, second in pairwise(item.modules))
            elif isinstance(item, gModule):
                for node in item.forwardnodes:
                    reader = node.children_[1].data if node.children_.get(1) and not node.children_.get(2) else None
                    if reader and reader.module is not None and not reader.mapindex.get(2):
                        self._feeders[reader.module] = node.data.module

    def _outermost(self, module: Module) -> Module:
        """The largest row of modules that begins with this one."""
        for _ in self._openers:  # not for ever, since a damaged model may contain itself
            if module not in self._openers:
                break
            module = self._openers[module]
        return module

    def _feeder(self, module: Module) -> Any:
        """The module whose output only this one reads, or None if there is no telling."""
        feeder = self._feeders.get(self._outermost(module))
        for _ in self._openers:
            if type(feeder) is not Sequential or not feeder.modules:
                break
            feeder = feeder.modules[-1]
        return feeder

    def _upstream(self, module: Module) -> list[Any]:
        """The module's feeder, that one's feeder, and so on."""
        chain = [module]
        while (feeder := self._feeder(chain[-1])) is not None and feeder not in chain:
            chain.append(feeder)
        return chain[1:]

    def owns_input(self, module: Module) -> bool:
        """Whether the module may overwrite its input without any other noticing."""
        for feeder in self._upstream(module):
            if not (isinstance(feeder, ViewLayer) or getattr(feeder, "inplace", None)):
                return isinstance(feeder, (Layer, Concat))
            module = feeder
        return self._outermost(module) not in self._inside

    def takes_vectors(self, module: Module) -> bool:
        """Whether the input of a module that keeps its shape is a vector or a batch of them."""
        if isinstance(module.output, Tensor) and module.output.dim() in (1, 2):
            return True
        for feeder in self._upstream(module):
            if isinstance(feeder, (simple.View, simple.Reshape)):
                return len(feeder.size) == 1
            if not isinstance(feeder, (Activation, simple.Dropout)):
                return isinstance(feeder, simple.Linear) or getattr(feeder, "nDim", None) == 2
        return False


Equivalent = Callable[[Any, Wiring], Any]
EQUIVALENTS: dict[type, Equivalent] = {}


def _imitates(*classes: type) -> Callable[[Equivalent], Equivalent]:
    def enter(equivalent: Equivalent) -> Equivalent:
        EQUIVALENTS.update(dict.fromkeys(classes, equivalent))
        return equivalent

    return enter


def _as(cls: type[Module], old: Module, **changes: Any) -> Any:
    """An object of `cls` with the fields of `old`, but for its buffers. No constructor runs, so nothing is drawn."""
    new = cls.__new__(cls)
    fields = {name: value for name, value in old.fields().items() if name not in old.scratch_fields}
    for name, value in (fields | changes).items():
        if value is not None:
            new[name] = emptied(value) if name in ("output", "gradInput") else value
    return new


def _in_place_of(old: Any, *steps: Any) -> Any:
    """New modules in a row, with the type and the name of the one that they replace."""
    new = sequential(*steps) if len(steps) > 1 else steps[0]
    new["name"] = getattr(old, "name", None)
    return new.type(old.type())


def _renamed(cls: type[Module], **changes: Any) -> Equivalent:
    return lambda old, wiring: _as(cls, old, **changes)


def _built(build: Callable[[Any], Any]) -> Equivalent:
    return lambda old, wiring: _in_place_of(old, build(old))


def _side_by_side(branches: list[Module], dimension: int, sample_rank: int) -> list[Module]:
    """Gives the input to each branch, and joins the results along a dimension of one sample."""
    return [concat_table(*branches), table.JoinTable(dimension, sample_rank)]


def _padded(old: Any, sample_rank: int, first_dimension: int, value: float = 0) -> list[Module]:
    """Does the padding of a windowed layer beforehand."""
    widths = enumerate(old.each("pad", 0), first_dimension)
    return [simple.Padding(dim, side, sample_rank, value) for dim, width in widths if width for side in (-width, width)]


# Convolutions

_CONVOLUTIONS: dict[type, type[Module]] = {
    cudnn.SpatialConvolution: windowed.SpatialConvolution,
    cudnn.SpatialDilatedConvolution: windowed.SpatialDilatedConvolution,
    cudnn.SpatialFullConvolution: windowed.SpatialFullConvolution,
    cudnn.VolumetricConvolution: windowed.VolumetricConvolution,
    cudnn.VolumetricDilatedConvolution: windowed.VolumetricDilatedConvolution,
    cudnn.VolumetricFullConvolution: windowed.VolumetricFullConvolution,
}


@_imitates(*_CONVOLUTIONS)
def _convolution(old: Any, wiring: Wiring) -> Any:
    groups, rank = old.group_count(), len(old.axes) + 1
    planes = {name: old.whole(name) // groups for name in ("nInputPlane", "nOutputPlane")}
    shapes = dict.fromkeys(("weight", "gradWeight"), old.weight_shape())
    shapes |= dict.fromkeys(("bias", "gradBias"), old.bias_shape())
    parts = []
    for group in range(groups):
        fields = {**planes, "groups": None, "finput": old.weight.new(), "fgradInput": old.weight.new()}
        for name, shape in shapes.items():
            usable = name in old and old[name].nElement() > 0
            fields[name] = old[name].contiguous().view(*shape).chunk(groups)[group] if usable else None
        parts.append(_as(_CONVOLUTIONS[type(old)], old, **fields))
    if groups == 1:
        return parts[0]
    count = planes["nInputPlane"]
    branches = [_in_place_of(old, simple.Narrow(-rank, g * count + 1, count), part) for g, part in enumerate(parts)]
    return _in_place_of(old, *_side_by_side(branches, 1, rank))


@_imitates(cudnn.TemporalConvolution)
def _temporal_convolution(old: Any, wiring: Wiring) -> Any:
    weight = old.weight.contiguous().view(*old.weight_shape())
    bias = old.weight.new(*old.bias_shape()).zero() if old.bias is None else old.bias
    new = _as(windowed.TemporalConvolution, old, weight=weight, bias=bias, kW=old.kH, dW=old.dH)
    return _in_place_of(old, *_padded(old, 2, 1), new)


def _batch_last(old: Any, *steps: Module) -> Any:
    return _in_place_of(old, simple.Transpose([1, 4], [2, 4], [3, 4]), *steps, simple.Transpose([1, 2], [2, 3], [3, 4]))


@_imitates(legacy.SpatialConvolutionCUDA)
def _convolution_cuda(old: Any, wiring: Wiring) -> Any:
    weight = old.weight.contiguous().view(*old.weight_shape()).permute(4, 1, 2, 3).contiguous()
    new = _as(windowed.SpatialConvolution, old, weight=weight, gradWeight=weight.clone().zero(), padding=None)
    new.padW = new.padH = 0
    before, after = old.padding // 2, (old.padding + 1) // 2
    return _batch_last(old, windowed.SpatialZeroPadding(before, after, before, after), new)


# Pooling


@_imitates(legacy.SpatialMaxPoolingCUDA)
def _max_pooling_cuda(old: Any, wiring: Wiring) -> Any:
    return _batch_last(old, windowed.SpatialMaxPooling(old.kW, old.kH, old.dW, old.dH))


_POOLINGS: dict[type, type[Module]] = {
    cudnn.SpatialMaxPooling: windowed.SpatialMaxPooling,
    cudnn.SpatialAveragePooling: windowed.SpatialAveragePooling,
    cudnn.VolumetricMaxPooling: windowed.VolumetricMaxPooling,
    cudnn.VolumetricAveragePooling: windowed.VolumetricAveragePooling,
}


@_imitates(*_POOLINGS)
def _pooling(old: Any, wiring: Wiring) -> Any:
    window, averages = old.window(), isinstance(old, AveragePooling)
    fields = {"divide": True, "count_include_pad": True} if averages else {"indices": LongTensor()}
    new = _as(_POOLINGS[type(old)], old, **fields)
    modest = all(padding <= size // 2 for padding, size in zip(window.padding, window.kernel))
    if modest and (new.window().padding, new.window().trailing) == (window.padding, window.trailing):
        return new
    # nn limits the padding and rounds otherwise with it, but not once it is part of the input.
    new.set_each("pad", [0] * window.rank)
    if new.window().rounding != window.rounding:
        return None
    return _in_place_of(old, *_padded(old, window.rank + 1, 2, 0 if averages else -inf), new)


# Activations


@_imitates(cudnn.Tanh, cudnn.Sigmoid)
def _squashing(old: Any, wiring: Wiring) -> Any:
    if old.inplace and not wiring.owns_input(old):
        return None  # nn's cannot work in place, and another module may count on that
    return _as(transfer.Tanh if isinstance(old, cudnn.Tanh) else transfer.Sigmoid, old, inplace=None)


@_imitates(cudnn.SoftMax, cudnn.LogSoftMax)
def _softmax(old: Any, wiring: Wiring) -> Any:
    new = _as(transfer.LogSoftMax if old.logarithmic else transfer.SoftMax, old)
    if wiring.takes_vectors(old):
        return new
    # On maps nn's normalises each position apart, so each sample is flattened first. The two added dimensions go
    # behind the batch of a matrix and before that of maps, which leaves one sample in the last three at every rank.
    widened = [step for rank in (2, 3) for step in (simple.Replicate(1, 1, rank), simple.Transpose([1, 2]))]
    flat = _in_place_of(old, *widened, simple.View(-1).setNumInputDims(3), new)
    zeros = transfer.Threshold(inf, 0)  # a sum takes the shape of its first term
    return _in_place_of(old, concat_table(zeros, flat), table.CAddTable())


# Other packages


@_imitates(style_transfer.SpatialCircularPadding)
def _circular_padding(old: Any, wiring: Wiring) -> Any:
    steps = []
    for dimension, (before, after) in enumerate(old.sides, 2):
        places = [*range(-old.whole(before), 0), *range(1, old.whole(after) + 1)]
        lines = [_in_place_of(old, simple.Select(dimension - 4, i), simple.Unsqueeze(dimension, 2)) for i in places]
        lines.insert(old.whole(before), simple.Identity())
        steps += _side_by_side(lines, dimension, 3)
    return _in_place_of(old, *steps)


@_imitates(style_transfer.NoiseFill)
def _noise_fill(old: Any, wiring: Wiring) -> Any:
    return None if old.num_noise_channels else _in_place_of(old, transfer.MulConstant(1))  # a copy, as it was


@_imitates(w2nn.AuxiliaryLossTable)
def _auxiliary_loss_table(old: Any, wiring: Wiring) -> Any:
    return None if old.train else _in_place_of(old, table.SelectTable(old.i), transfer.MulConstant(1))


@_imitates(cunn.DataParallelTable, containers.GPU, dpnn.Serial, dpnn.FireModule, dpnn.Inception)
def _unwrapped(old: Any, wiring: Wiring) -> Any:
    return old.modules[0] if old.modules else None


@_imitates(cudnn.SpatialCrossEntropyCriterion)
def _cross_entropy(old: Any, wiring: Wiring) -> Any:
    old.nll.sizeAverage = old.sizeAverage
    return criteria.ModuleCriterion(old.nll, old.slsm).type(old.nll.type())


EQUIVALENTS.update(
    {
        char_rnn.OneHot: _built(lambda old: simple.OneHot(old.outputSize)),
        cudnn.BatchNormalization: _renamed(windowed.BatchNormalization),
        cudnn.SpatialBatchNormalization: _renamed(windowed.SpatialBatchNormalization),
        cudnn.VolumetricBatchNormalization: _renamed(windowed.VolumetricBatchNormalization),
        cudnn.SpatialCrossMapLRN: _renamed(windowed.SpatialCrossMapLRN),
        cudnn.SpatialSoftMax: _renamed(transfer.SpatialSoftMax),
        cudnn.SpatialLogSoftMax: _renamed(transfer.SpatialLogSoftMax),
        cudnn.ReLU: _built(lambda old: transfer.ReLU(bool(old.inplace))),
        cudnn.ClippedReLU: _built(lambda old: transfer.HardTanh(0, old.ceiling, bool(old.inplace))),
        dpnn.Clip: _built(lambda old: transfer.Clamp(old.minval, old.maxval)),
        legacy.Rectifier: _built(lambda old: transfer.ReLU()),
        style_transfer.ShaveImage: _built(lambda old: windowed.SpatialZeroPadding(-old.size)),
        style_transfer.TotalVariation: _built(lambda old: simple.Identity()),
        inn.SpatialAveragePooling: _renamed(windowed.SpatialAveragePooling, ceil_mode=True),
        inn.SpatialCrossResponseNormalization: _renamed(windowed.SpatialCrossMapLRN),
        inn.SpatialMaxPooling: _renamed(windowed.SpatialMaxPooling, ceil_mode=True),
        inn.SpatialSameResponseNormalization: _renamed(Sequential, size=None),
        legacy.L2Normalize: _built(lambda old: simple.Normalize(2, 0)),
        style_transfer.TVLoss: _built(lambda old: simple.Identity()),
        w2nn.InplaceClip01: _built(lambda old: transfer.HardTanh(0, 1, True)),
        w2nn.LeakyReLU: _built(lambda old: transfer.LeakyReLU(old.negative_scale)),
    }
)
