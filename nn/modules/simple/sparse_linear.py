"""A linear layer for samples that are lists of (index, value) pairs."""

from __future__ import annotations

from typing import Any

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import stored
from nn.core.conventions import expect_rank, expect_size, scaled
from nn.core.nested import is_table, sequence
from nn.modules.arguments import flag
from nn.ops import Array
from nn.ops.segments import segment_of_rows

# The values of `sparseUpdate`: how many inputs the gradient has seen since it was zeroed.
_NONE, _ONE, _SEVERAL = range(3)


@register
class SparseLinear(Layer):
    """y = weight x + bias, where x is an n x 2 matrix of (index, value) rows.

    A batch is a list of those, or a B x n x 2 tensor. A row whose value is 0 is padding, whatever its index.
    With `doGradInput`, the gradient lists every index. After a single backward pass, `updateParameters` and
    `zeroGradParameters` touch only the columns that it used.
    """

    kept_fields = ("lastInput",)
    scratch_fields = ("formatted_input",)

    weightDecay: float = 0
    doGradInput: bool | None = None
    sparseUpdate: int = _SEVERAL
    lastInput: Any = None

    def __init__(self, inputSize: int, outputSize: int, doGradInput: bool | None = False) -> None:
        super().__init__()
        self.make_parameter("weight", outputSize, inputSize)
        self.make_parameter("bias", outputSize)
        self.weightDecay, self.doGradInput = 0, flag(self, "doGradInput", doGradInput)
        self.sparseUpdate, self.gradInput = _NONE, []
        self.output.resize(outputSize)
        self.reset()

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "sparseUpdate", "legacyMode")

    def reset(self, stdv: float | None = None) -> SparseLinear:
        self.draw_parameters(stdv, self.weight.shape[1]).bias.mul(1e-6)
        return self

    def read(self, input: Any) -> Any:
        x: Any = [self.typed(sample) for sample in sequence(input)] if is_table(input) else self.typed(input)
        for pairs in x if is_table(x) else [x]:
            expect_rank(pairs, *([2] if is_table(x) else [2, 3]))
            expect_size(pairs.shape[-1], 2, "columns, an index and a value")
        return x

    def _split(self, pairs: Array) -> tuple[Array, Array]:
        """The 0-based columns of the weight, and the values."""
        indices, values = (ops.select(pairs, pairs.ndim - 1, column) for column in (0, 1))
        return ops.zero_based(ops.where(ops.equal(values, 0), 1, indices), self.weight.shape[1]), values

    def _product(self, pairs: Array) -> Array:
        columns, values = self._split(pairs)
        sums = ops.reduce_sum(ops.take(self.weight.array, columns, 1) * values, -1)
        return sums.T if sums.ndim == 2 else sums

    def compute(self, x: Any) -> Array:
        self.sparseUpdate = _SEVERAL if self.sparseUpdate == _ONE else self.sparseUpdate
        bias = self.array("bias", self.weight.shape[:1])
        if not is_table(x):
            return self._product(x) + bias
        return ops.stack([self._product(pairs) for pairs in x], 0) + bias if x else bias

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        x, grad = self.backward_arrays(input, gradOutput)
        is_cube = not is_table(x) and x.ndim == 3
        if self.doGradInput:
            values = grad.reshape(-1, grad.shape[-1]) @ self.weight.array
            indices = ops.arange(values.shape[1], values.dtype, ops.device_of(values)) + 1
            pairs = ops.stack([ops.expand(indices, values.shape), values], 2)
            self.gradInput = stored(self.gradInput, pairs if is_cube else [sample.copy() for sample in pairs], input)
        else:
            self.gradInput = stored(self.gradInput, ops.full_like(x, 0), input) if is_cube else []
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        x, grad = self.backward_arrays(input, gradOutput)
        xp, grad = ops.namespace(grad), scaled(grad.reshape(-1, grad.shape[-1]), scale)
        samples = x if is_table(x) else list(x.reshape(-1, *x.shape[-2:]))
        if not samples:
            return
        pairs = xp.concatenate(samples)
        lengths = xp.asarray([len(sample) for sample in samples])
        rows, (columns, values) = segment_of_rows(lengths, len(pairs)), self._split(pairs)
        gradWeight, gradBias = self.gradient_of("weight").writable(), self.gradient_of("bias").writable()
        xp.add.at(gradWeight.T, columns, grad[rows] * values[:, None])
        gradBias += grad.sum(axis=0)
        if self.weightDecay:
            gradWeight += self.weight.array * float(self.weightDecay)
        if self.sparseUpdate == _NONE:
            self.legacyMode = False  # in which Lua reads `lastInput` as (sample, index, value) rows
            self.keep("lastInput", xp.concatenate([rows[:, None].astype(pairs.dtype) + 1, pairs], 1))
        self.sparseUpdate = _ONE if self.sparseUpdate == _NONE else _SEVERAL

    def _used_columns(self) -> Any:
        if self.sparseUpdate != _ONE or self.lastInput is None or not self.lastInput.shape:
            return slice(None)
        columns, values = self._split(self.lastInput.array[..., -2:])
        return ops.namespace(columns).unique(columns[values != 0])

    def updateParameters(self, learningRate: float) -> None:
        columns = self._used_columns()
        self.weight.writable()[:, columns] -= self.gradient_of("weight").array[:, columns] * float(learningRate)
        self.bias.add(-learningRate, self.gradient_of("bias"))

    def zeroGradParameters(self) -> None:
        self.gradient_of("weight").writable()[:, self._used_columns()] = 0
        self.gradient_of("bias").zero()
        self.sparseUpdate = _NONE
