"""Linear layers for sparse samples."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

from nn import ops
from nn.core import Layer, register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_rank, expect_size, on_device, scaled
from nn.core.nested import is_table, sequence
from nn.errors import ShapeError, UnsupportedError
from nn.modules.arguments import flag, integer
from nn.modules.buffered import Buffered
from nn.ops import Array
from nn.ops.indexing import rounds, segment_of_rows
from nn.torch import Tensor, as_tensor
from nn.torch.types import kind_of

__all__ = ["IndexLinear", "SparseLinear"]

# The values of `sparseUpdate`: how many inputs the gradient has seen since it was zeroed.
_NONE, _ONE, _SEVERAL = range(3)
# The columns that come before each key's weights under `normalize`.
_LARGEST, _INVERSE, _RATE, _SHIFT = range(4)


@register
class SparseLinear(Buffered):
    """y = weight x + bias, where x comes as (index, value) rows. A row whose value is 0 is padding, whatever its index.

    After a single backward pass, `updateParameters` and `zeroGradParameters` touch only the columns that it used.

    Shape: n x 2 -> outputSize. A list of those, or batch x n x 2 -> batch x outputSize.

    Args:
        inputSize: The largest index.
        outputSize: How many features come out.
        doGradInput: Whether there is a gradInput. It lists every index.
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
        if is_table(x) or x.ndim == 2:  # Lua's forward pass copied these into one matrix
            x = self.seen(x)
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


class Entries(NamedTuple):
    """A batch laid end to end. `lengths` is an array if it came as one, and None for a lone sample."""

    rows: Array
    values: Array
    lengths: Array | list[int] | None


@register
class IndexLinear(Layer):
    """y = bias + the sum of value * weight[key + keysOffset] over a sparse sample's entries.

    The weight's gradient is a list of rows in `running`, which only `updateParameters` can apply.

    Shape: {keys, values} -> outputSize. {list of keys, list of values}, or a batch end to end as {keys, values,
        lengths} -> batch x outputSize.

    Args:
        inputSize: How many keys there are.
        outputSize: How many features come out.
        doGradInput: Whether there is a gradInput. It lists every key.
        keysOffset: Added to each key. The first row of the weight is 1.
        weight, bias: Tensors to use as the parameters. A weight decides both sizes.
        normalize: Whether each value is divided by the largest that its key had in training. The weight then has four
            more columns, in front.
    """

    remembers_input = True
    kept_fields = ("normalizedValues",)
    index_fields = (
        *("keys", "lkeys", "updateKeys", "updateKeysBuffer"),
        *("sizes", "sizesCache", "cumSumSizes", "cumSumSizesCache"),
    )
    scratch_fields = (*index_fields, "values", "lvalues", "valuesBuffer", "gradWeightBuffer")

    def __init__(
        self,
        inputSize: int | None = None,
        outputSize: int | None = None,
        doGradInput: bool | None = False,
        keysOffset: int | None = 0,
        weight: Any = None,
        bias: Any = None,
        normalize: bool | None = False,
    ) -> None:
        super().__init__()
        self.normalize = 4 if flag(self, "normalize", normalize) else 0
        if weight is None:
            weight = Tensor(
                integer(self, "inputSize", inputSize), integer(self, "outputSize", outputSize) + self.normalize
            )
        self.weight = as_tensor(weight)
        if self.weight.dim() != 2 or self.weight.shape[1] <= self.normalize:
            raise ShapeError(f"IndexLinear needs a weight of keys x outputs, got {ops.describe(self.weight.shape)}")
        self.inputSize, self.outputSize = self.weight.shape[0], self.weight.shape[1] - self.normalize
        self.bias = Tensor(self.outputSize) if bias is None else as_tensor(bias)
        self.gradWeight, self.gradBias = Tensor(), Tensor(self.outputSize)
        self.gradWeightBuffer, self.valuesBuffer, self.normalizedValues = Tensor(), Tensor(), Tensor()
        self.sizesCache: list[Tensor] = []
        self.cumSumSizesCache: list[Tensor] = []
        self.weightDecay, self.doGradInput = 0, flag(self, "doGradInput", doGradInput)
        self.offset = integer(self, "keysOffset", keysOffset, 0) - 1
        self._set_pending([])

    def reset(self, stdv: float | None = None) -> IndexLinear:
        self.draw_parameters(stdv, self.weight.shape[1]).bias.mul(1e-6)
        self.weight.writable()[:, : self.normalize] = 0
        return self

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "running", "isFlat", "noBatch")

    # Forward

    def _joined(self, keys: list[Any], values: list[Any]) -> tuple[Array, Array, list[int]]:
        expect_size(len(values), len(keys), "tensors of values, one for each of keys")
        pairs = [(on_device(self.untyped(k), self.weight.device), self.typed(v)) for k, v in zip(keys, values)]
        for k, v in pairs:
            expect_rank(k, 1)
            expect_rank(v, 1)
            expect_size(v.shape[0], k.shape[0], "values, one for each key")
        all_keys, all_values = (ops.concat(list(parts), 0) for parts in zip(*pairs))
        return self._rows(all_keys), all_values, [k.shape[0] for k, _ in pairs]

    def _rows(self, keys: Array) -> Array:
        shifted = ops.cast(keys, "int64") + (self.offset + 1) if self.offset != -1 else keys
        return ops.zero_based(shifted, self.weight.shape[0], "key" if self.offset == -1 else "shifted key")

    def read(self, input: Any) -> Entries:
        keys, values, *rest = sequence(input, 2)
        if len(rest) > (not is_table(keys)):
            raise ShapeError("expected {keys, values}, or three tensors {keys, values, lengths}")
        if is_table(keys):
            return Entries(*self._joined(sequence(keys, 1), sequence(values, 1)))
        rows, values, _ = self._joined([keys], [values])
        if not rest:
            return Entries(rows, values, None)
        lengths = ops.full_like(rows, rest[0], (1,)) if isinstance(rest[0], (int, float)) else self.untyped(rest[0])
        expect_rank(lengths, 1)
        return Entries(rows, values, on_device(lengths, self.weight.device))

    def _limited(self, rows: Array, values: Array) -> Array:
        """The values divided by their keys' largest, limited to [-1, 1], and shifted."""
        settings = ops.take(self.weight.array, rows, 0)
        largest, inverse, shift = (ops.select(settings, 1, column) for column in (_LARGEST, _INVERSE, _SHIFT))
        return ops.where(abs(values) > largest, ops.sign(values), values * inverse) + shift

    def _normalized(self, rows: Array, values: Array) -> Array:
        if not self.train:
            return self._limited(rows, values)
        result = ops.full_like(values, 0)
        for places in rounds(rows):  # a value is scaled by the largest so far
            weight, used, sizes = self.weight.writable(), rows[places], abs(values[places])
            records = sizes > weight[used, _LARGEST]
            weight[used[records], _LARGEST], weight[used[records], _INVERSE] = sizes[records], 1 / sizes[records]
            weight[used, _RATE] = 1
            result[places] = self._limited(used, values[places])
        return result

    def compute(self, x: Entries) -> Array:
        rows, values, lengths = x
        expect_size(self.weight.shape[1] - self.normalize, self.bias.nElement(), "outputs in weight, as in bias")
        weights = ops.take(self.weight.array, rows, 0)
        if self.normalize:
            values, weights = self._normalized(rows, values), ops.narrow(weights, 1, self.normalize, self.outputSize)
            self.keep("normalizedValues", values)
        terms = weights * ops.unsqueeze(values, 1)
        if lengths is None:
            return ops.reduce_sum(terms, 0) + self.bias.array
        if not isinstance(lengths, list):
            return ops.segment_sum(terms, lengths) + self.bias.array
        samples = [ops.narrow(terms, 0, start, length) for start, length in zip(accumulate([0, *lengths]), lengths)]
        return ops.stack([ops.reduce_sum(sample, 0) for sample in samples], 0) + self.bias.array

    # Backward

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        _, grad = self.backward_arrays(input, gradOutput)
        if not self.doGradInput:
            self.gradInput = []
            return self.gradInput
        if self.normalize:
            raise UnsupportedError("has no gradInput under `normalize`, as in Torch7")
        values = grad @ self.weight.array.T
        keys = ops.expand(ops.arange(self.weight.shape[0], "int64", ops.device_of(grad)) + 1, values.shape)
        as_lists = is_table(sequence(input)[0])
        self.gradInput = stored(None, [[row.copy() for row in part] if as_lists else part for part in (keys, values)])
        return self.gradInput

    def _gradients(self, input: Any, gradOutput: Any, scale: float) -> tuple[Array, Array, Array]:
        """The rows, their gradients (after those for the shift, under `normalize`), and the bias's gradient."""
        (rows, values, lengths), grad = self.backward_arrays(input, gradOutput)
        xp, grad = ops.namespace(grad), scaled(grad.reshape(-1, self.outputSize), scale)
        shares = grad[segment_of_rows(xp.asarray([len(rows)] if lengths is None else lengths), len(rows))]
        if not self.normalize:
            return rows, shares * values[:, None], grad.sum(axis=0)
        values = self.recall("normalizedValues", values.shape)
        return rows, ops.concat([shares, shares * values[:, None]], 1), grad.sum(axis=0)

    def _descend(self, rows: Array, gradients: Array, rate: float) -> None:
        """One step for each entry in turn. `weightDecay` shrinks only the rows in use, once for each entry."""
        weight, decay = self.weight.writable(), float(default(self.weightDecay, 0))
        if not (self.normalize or decay):
            ops.namespace(weight).add.at(weight, rows, gradients * -rate)
            return
        decay = -decay if self.normalize and self.outputSize == 1 else decay  # as THNN's IndexLinear.c has it
        for places in rounds(rows):
            used, steps = rows[places], gradients[places] * rate
            weights = weight[used, self.normalize :]
            gain = weight[used, _RATE : _RATE + 1] if self.normalize else 1
            if self.normalize:
                weight[used, _SHIFT] -= (steps[:, : self.outputSize] * weights * gain).sum(axis=1)
            weight[used, self.normalize :] -= (steps[:, -self.outputSize :] + weights * decay) * gain

    def _pending(self) -> list[tuple[Tensor, Tensor]]:
        """The keys and the gradients of each backward pass since `zeroGradParameters`."""
        return list(zip(self.running["keys"], self.running["gradWeight"]))[: self.running["counter"] - 1]

    def _set_pending(self, passes: list[tuple[Tensor, Tensor]]) -> None:
        keys, gradients = [k for k, _ in passes], [g for _, g in passes]
        self.running: Any = {"keys": keys, "gradWeight": gradients, "cumSumSizes": [], "counter": len(passes) + 1}

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        rows, gradients, for_bias = self._gradients(input, gradOutput, scale)
        self.add_gradient("bias", for_bias)
        self._set_pending([*self._pending(), (Tensor.holding(rows - self.offset), Tensor.holding(gradients))])

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        rows, gradients, for_bias = self._gradients(input, gradOutput, lr)
        self.bias.assign(self.bias.array - for_bias)
        self._descend(rows, gradients, 1)
        if self.normalize and self.outputSize == 1:
            self.weight.writable()[rows, _RATE] = 0

    def updateParameters(self, learningRate: float) -> None:
        if self._pending():
            self.bias.add(-learningRate, self.gradient_of("bias"))
        for keys, gradients in self._pending():
            self._descend(self._rows(keys.array), gradients.array.reshape(keys.nElement(), -1), float(learningRate))

    def zeroGradParameters(self) -> None:
        self.gradient_of("bias").zero()
        self._set_pending([])

    def parameters(self) -> tuple[list[Tensor], list[Any]]:
        return [self.weight, self.bias], [self.running, self.gradient_of("bias")]

    def clearState(self) -> IndexLinear:
        self._set_pending([])
        return super().clearState()

    def type(self, type: Any = None, tensorCache: Any = None) -> Any:
        if type is None:
            return super().type()
        keys = [keys for keys, _ in self._pending()]
        super().type(type, tensorCache)
        long = kind_of("int64", self.weight.device).tensor_name
        self._set_pending([(k.type(long), gradients) for k, (_, gradients) in zip(keys, self._pending())])
        return self
