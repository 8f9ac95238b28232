"""Criteria over the steps of a sequence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from nn import ops
from nn.contrib.recurrent.rnn.layers import as_mask, first_array, mask_array
from nn.contrib.recurrent.rnn.sequencers import like_sequence, steps_of
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Criterion, Layer, register
from nn.core.buffers import stored
from nn.core.conventions import expect_rank, expect_size
from nn.core.nested import entries, entry, is_table, map_tensors, mapped, summary, table_like
from nn.errors import TypeMismatchError
from nn.modules.arguments import flag, integer
from nn.ops import Array
from nn.torch import Tensor


class _Wrapping(Criterion):
    def __init__(self, criterion: Criterion) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeMismatchError(f"{self.label()}: expected a criterion, got {summary(criterion)}")
        super().__init__()
        self.criterion = criterion


@register
class SequencerCriterion(_Wrapping):
    """The sum over the steps of criterion(input[t], target[t]).

    Shape: {input, ...}, {target, ...} -> a number. Either may be a tensor with time first.

    Args:
        criterion: The loss of one step.
        sizeAverage: Whether to give the mean instead.
    """

    sizeAverage = False

    def __init__(self, criterion: Criterion, sizeAverage: bool | None = False) -> None:
        super().__init__(criterion)
        self.sizeAverage = flag(self, "sizeAverage", sizeAverage)
        self.clones: list[Criterion] = []

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "clones")

    def upgrade(self) -> Iterator[str]:
        if "criterion" not in self:  # torch/rnn has it as the first clone
            self.criterion = self.clones[0]
        yield from super().upgrade()

    def _has_step_criteria(self) -> bool:
        return "clones" in self and entry(self.clones, 1) is self.criterion

    def getStepCriterion(self, step: int) -> Criterion:
        """One criterion serves all steps, until `setZeroMask` gives each a copy with its own mask."""
        own: Criterion | None = entry(self.clones, step) if self._has_step_criteria() else None
        return own or self.criterion

    def setZeroMask(self, zeroMask: Any) -> None:
        """Takes a mask of time x batch, or False."""
        mask = as_mask(zeroMask)
        if not self._has_step_criteria():
            self.clones = [self.criterion]
        masks = steps_of(mask) if isinstance(mask, Tensor) else [mask] * len(self.clones)
        self.clones += [self.criterion.clone() for _ in masks[len(self.clones) :]]
        for criterion, row in zip(self.clones, masks):
            criterion.setZeroMask(row)

    def pairs(self, input: Any, target: Any) -> list[tuple[Any, Any]]:
        steps = steps_of(input)
        return list(zip(steps, steps_of(target, len(steps))))

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        losses = [self.getStepCriterion(step).forward(*pair) for step, pair in enumerate(self.pairs(input, target), 1)]
        self.output = sum(losses) / (len(losses) if self.sizeAverage else 1)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        pairs, gradients = self.pairs(input, target), []
        divisor = len(pairs) if self.sizeAverage else 1
        for step, pair in enumerate(pairs, 1):
            criterion = self.getStepCriterion(step)
            criterion.forward(*pair)  # its backward pass may rely on what this keeps
            gradient = map_tensors(lambda grad: grad.array / divisor, criterion.backward(*pair))
            gradients.append(stored(None, gradient))
        self.gradInput = like_sequence(self.gradInput, gradients, input)
        return self.gradInput


@register
class RepeaterCriterion(SequencerCriterion):
    """The sum over the steps of criterion(input[t], target).

    Shape: {input, ...} or a tensor with time first, one target -> a number.

    Args:
        criterion: The loss of one step.
        sizeAverage: Whether to give the mean instead.
    """

    def pairs(self, input: Any, target: Any) -> list[tuple[Any, Any]]:
        return [(step, target) for step in steps_of(input)]


@register
class MaskZeroCriterion(_Wrapping):
    """criterion(input, target) on those samples of a batch that are not padding.

    Padding is a sample whose input is all zeros. Without `nInputDim` it is wherever the mask from `setZeroMask` is 1.

    Shape: a batch, its targets -> a number.

    Args:
        criterion: The loss of the samples that count.
        nInputDim: The dimensions of one sample. True, which is torch/rnn's `v1`, means all but the first.
    """

    scratch_fields = ("_zeroMask", "input", "target", "_gradInput", "_oneMask", "_range", "_indices")
    nInputDim: int | None = None
    zeroMask: Any = None
    v2 = False

    def __init__(self, criterion: Criterion, nInputDim: int | None = None) -> None:
        super().__init__(criterion)
        if nInputDim is None or isinstance(nInputDim, bool):
            self.v2 = not nInputDim
        else:
            self.nInputDim = integer(self, "nInputDim", nInputDim)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "nInputDim" in fields or "v2" in fields

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name == "zeroMask" else super().field_kind(name, kind)

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "zeroMask")

    def setZeroMask(self, zeroMask: Any) -> None:
        """Takes a mask with an entry for each sample, or False."""
        self.zeroMask = as_mask(zeroMask)

    def _padding(self, x: Array) -> Array:
        if self.v2:
            mask = mask_array(self.zeroMask, x.shape[:1], x)
            return ops.full(x.shape[:1], False, bool, ops.device_of(x)) if mask is None else mask
        rank = x.ndim - 1 if self.nInputDim is None else self.nInputDim
        expect_rank(x, rank + 1)
        return blank_rows(x, rank)

    def _kept(self, input: Any, target: Any) -> tuple[Array, Any]:
        """The 0-based samples that count, and the input and target with only those."""
        x = first_array(input)
        kept = ops.namespace(x).flatnonzero(~self._padding(x))

        def taken(tensor: Any) -> Array:
            array = Layer.untyped(tensor)
            expect_size(array.shape[0], x.shape[0], "samples")
            return ops.take(array, ops.to_device(kept, tensor.device), 0)

        return kept, stored(None, mapped(taken, [input, target]))

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        kept, pair = self._kept(input, target)
        self.output = self.criterion.updateOutput(*pair) if kept.size else 0
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        kept, pair = self._kept(input, target)
        gradient = self.criterion.updateGradInput(*pair) if kept.size else None
        self.gradInput = stored(self.gradInput, _spread(gradient, kept, input), [input, target])
        return self.gradInput


def _spread(gradient: Any, rows: Array, like: Any) -> Any:
    if is_table(like):
        return table_like(like, [(key, _spread(entry(gradient, key), rows, item)) for key, item in entries(like)])
    whole = ops.full_like(like.array, 0)
    if gradient is not None:
        whole[rows] = gradient.array
    return whole
