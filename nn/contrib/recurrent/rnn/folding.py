"""How a Sequencer is recorded without a loop, so that time stays a symbol.

Time is folded into the batch and the module runs once. That is right for layers that treat each row alone, and a
recurrent layer unfolds its input and runs one `scan`. Any other module is recorded step by step.
"""

from __future__ import annotations

from math import prod
from typing import Any

from nn.contrib.recurrent.rnn.cells import StepGRU, StepLSTM, StepRunner
from nn.contrib.recurrent.rnn.feedback import Feedback, Recurrent
from nn.contrib.recurrent.rnn.gated import Gated
from nn.contrib.recurrent.rnn.layers import LinearNoBias, Masking, MaskZero
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, NormStabilizer, Recursor
from nn.core import Module
from nn.graph import gModule
from nn.modules.containers import ConcatTable, ParallelTable, Sequential
from nn.modules.simple import Add, Dropout, Identity, Linear, LookupTable, Reshape
from nn.modules.table import CAddTable, JoinTable, SplitTable
from nn.modules.table.structure import Rearrangement
from nn.modules.transfer import AddConstant, LogSoftMax, MulConstant, ReLU, Sigmoid, SoftMax, Tanh
from nn.modules.transfer.elementwise import Elementwise, RReLU
from nn.torch import Tensor

_BY_ROW = (Linear, Elementwise, SoftMax, LogSoftMax, AddConstant, MulConstant, Identity, Dropout, NormStabilizer)
_ROUTING = (Sequential, ConcatTable, ParallelTable, gModule, Rearrangement, Identity, Reshape, SplitTable, JoinTable)


def folded_output(module: Module, steps: Tensor) -> Tensor | None:
    """The output at every step, or None if the module must run on each in turn."""
    layers = _in_a_row(module)
    if not _can_fold(layers) or any(map(_has_mask, module.listModules())):
        return None
    lead = steps.shape if _reads_indices(layers) else steps.shape[:-1]
    needs_batch = _reads_indices(layers) or any(
        isinstance(inner, (gModule, StepRunner)) for inner in module.listModules()
    )
    if len(lead) not in ((2,) if needs_batch else (1, 2)):  # a graph's cell splits a lone sample the wrong way
        return None
    recurrent = [layer for layer in layers if isinstance(layer, Feedback)]
    for layer in recurrent:
        layer.folded = lead
    rows = module.updateOutput(steps.contiguous().view(prod(lead), *steps.shape[len(lead) :]))
    for layer in recurrent:
        layer.folded = None
    output: Tensor = rows.contiguous().view(*lead, rows.shape[1])
    return output


def _has_mask(module: Module) -> bool:
    """Whether a mask from outside ties the module to one length."""
    if isinstance(module, AbstractRecurrent):
        return module.has_mask()
    return isinstance(module, Masking) and module.v2 and isinstance(module.zeroMask, Tensor)


def _in_a_row(module: Module) -> list[Any]:
    if type(module) not in (Sequential, Recursor) and not (isinstance(module, MaskZero) and module.masks_blank_rows()):
        return [module]
    layers = [layer for inner in module.modules for layer in _in_a_row(inner)]
    return [module] if isinstance(module, MaskZero) and _reads_indices(layers) else layers


def _reads_indices(layers: list[Any]) -> bool:
    first = next(iter(layers), None)
    return (
        _reads_indices(_in_a_row(first.inputModule)) if isinstance(first, Recurrent) else isinstance(first, LookupTable)
    )


def _can_fold(layers: list[Any]) -> bool:
    for place, layer in enumerate(layers):
        if place and _reads_indices([layer]):
            return False
        if getattr(layer, "inplace", None) and any(isinstance(earlier, Feedback) for earlier in layers[:place]):
            return False  # it may change the state that is fed back
    return bool(layers) and len(set(layers)) == len(layers) and all(map(_folds, layers))


def _folds(layer: Any) -> bool:
    if not type(layer).__module__.startswith("nn."):  # a user's subclass may do anything
        return False
    if isinstance(layer, StepRunner):
        return type(layer.recurrentModule) in (StepLSTM, StepGRU)
    if isinstance(layer, Gated):
        inside = layer.recurrentModule.listModules()
        return layer.is_standard([m for m in inside if not isinstance(m, _ROUTING) and not _is_idle_dropout(m)])
    if isinstance(layer, Recurrent):
        before = _in_a_row(layer.inputModule)
        return (
            _can_fold(before)
            and not any(isinstance(inner, Feedback) for inner in before)
            and type(layer.feedbackModule) in (Linear, LinearNoBias)
            and type(layer.mergeModule) is CAddTable
            and type(layer.transferModule) in (Tanh, ReLU, Sigmoid)
            and (type(layer.startModule) is Identity or _is_bias(layer.startModule, layer.feedbackModule))
        )
    return isinstance(layer, (*_BY_ROW, LookupTable)) and not _draws(layer)


def _is_bias(start: Module, feedback: Module) -> bool:
    return type(start) is Add and start.bias.shape == feedback.weight.shape[:1]


def _draws(layer: Module) -> bool:
    return isinstance(layer, (Dropout, RReLU)) and bool(layer.train or getattr(layer, "stochastic_inference", None))


def _is_idle_dropout(module: Module) -> bool:
    return isinstance(module, Dropout) and (module.p == 0 or (bool(module.v2) and not _draws(module)))
