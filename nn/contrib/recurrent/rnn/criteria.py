"""Criteria over the steps of a sequence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nn import ops
from nn.contrib.recurrent.rnn.layers import first_array
from nn.contrib.recurrent.rnn.sequencers import like_sequence, steps_of
from nn.contrib.recurrent.sequences import blank_rows
from nn.core import Criterion, Layer, register
from nn.core.buffers import stored
from nn.core.conventions import expect_rank, expect_size
from nn.core.nested import entries, entry, is_table, map_tensors, mapped, summary, table_like
from nn.errors import TypeMismatchError
from nn.modules.arguments import flag, integer
from nn.ops import Array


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

    scratch_fields = ("clones",)
    sizeAverage = False

    def __init__(self, criterion: Criterion, sizeAverage: bool | None = False) -> None:
        super().__init__(criterion)
        self.sizeAverage = flag(self, "sizeAverage", sizeAverage)
        self.clones: list[Criterion] = []  # Lua needs it

    def pairs(self, input: Any, target: Any) -> list[tuple[Any, Any]]:
        steps = steps_of(input)
        return list(zip(steps, steps_of(target, len(steps))))

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        losses = [self.criterion.forward(*pair) for pair in self.pairs(input, target)]
        self.output = sum(losses) / (len(losses) if self.sizeAverage else 1)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        pairs, gradients = self.pairs(input, target), []
        divisor = len(pairs) if self.sizeAverage else 1
        for pair in pairs:
            self.criterion.forward(*pair)  # its backward pass may rely on what this keeps
            gradient = map_tensors(lambda grad: grad.array / divisor, self.criterion.backward(*pair))
            gradients.append(stored(None, gradient))
        self.gradInput = like_sequence(self.gradInput, gradients, input)
        return self.gradInput


@register
class RepeaterCriterion(SequencerCriterion):
    """The sum over the steps of criterion(input[t], target).

    Shape: {input, ...} or a tensor with time first, one target -> a number.

    Args:
        criterion: The loss of one step.
    """

    def __init__(self, criterion: Criterion) -> None:
        super().__init__(criterion)

    def pairs(self, input: Any, target: Any) -> list[tuple[Any, Any]]:
        return [(step, target) for step in steps_of(input)]


@register
class MaskZeroCriterion(_Wrapping):
    """criterion(input, target) on those samples of a batch whose input is not all zeros.

    Shape: a batch, its targets -> a number.

    Args:
        criterion: The loss of the samples that count.
        nInputDim: The dimensions of one sample.
    """

    scratch_fields = ("_zeroMask", "input", "target", "_gradInput")
    index_fields = ("zeroMask",)

    def __init__(self, criterion: Criterion, nInputDim: int) -> None:
        super().__init__(criterion)
        self.nInputDim = integer(self, "nInputDim", nInputDim)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """The later torch/rnn has another class of this name."""
        return "nInputDim" in fields

    def _kept(self, input: Any, target: Any) -> tuple[Array, Any]:
        """The 0-based samples that count, and the input and target with only those."""
        x = first_array(input)
        expect_rank(x, self.nInputDim + 1)
        kept = ops.namespace(x).flatnonzero(~blank_rows(x, self.nInputDim))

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
