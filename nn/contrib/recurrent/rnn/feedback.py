"""One-step modules that feed their state back in."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, NamedTuple, NoReturn, cast

import numpy as np

from nn import ops
from nn.contrib.base import parallel_table, sequential
from nn.contrib.recurrent.rnn.layers import LookupTableMaskZero, first_array
from nn.contrib.recurrent.rnn.steps import AbstractRecurrent, step_clone, tie
from nn.contrib.recurrent.sequences import first_step, last_step
from nn.contrib.recurrent.state import UNSET, Stateful, copied
from nn.core import Layer, Module, register
from nn.core.buffers import stored
from nn.core.container import indented
from nn.core.conventions import default, expect_rank
from nn.core.nested import InputShape, as_tensors, entries, entry, is_table, sequence, summary, table_like
from nn.errors import Error, ShapeError, UnsupportedError
from nn.modules.arguments import integer
from nn.modules.simple import Add, Linear
from nn.modules.table import CAddTable, JoinTable
from nn.modules.transfer import Sigmoid, Tanh
from nn.ops import Array
from nn.ops.recurrent import Weights, recur
from nn.torch import Tensor
from nn.torch.types import kind_named


class Part(NamedTuple):
    """The fields for one part of the state: its tables by step, and what a user may set for the two ends."""

    history: str
    gradients: str
    user_first: str
    user_last_gradient: str


OUTPUT = Part("outputs", "gradOutputs", "userPrevOutput", "userNextGradOutput")
CELL = Part("cells", "gradCells", "userPrevCell", "userNextGradCell")


def added(first: Any, second: Any) -> Any:
    """The sum of two tensors or tables, as arrays. The second may be None."""
    if is_table(first):
        return table_like(first, [(key, added(item, entry(second, key))) for key, item in entries(first)])
    x = Layer.untyped(first)
    return x if second is None else x + ops.shaped_like(Layer.untyped(second), x.shape)


class Feedback(AbstractRecurrent, Stateful):
    """`recurrentModule` takes {input, *state} to the next state, whose first part is the output."""

    parts: ClassVar[tuple[Part, ...]] = (OUTPUT,)
    scratch_fields = ("cell", "prevOutput", "_prevOutput")

    _gradOutputs: dict[int, Any]
    userPrevOutput = userPrevCell = userNextGradOutput = userNextGradCell = UNSET
    startState: Any = None
    folded: ops.Shape | None = None
    """While a Sequencer is recorded, the sizes of time and batch that it has folded into the input's rows."""

    def zero_state(self, batch: ops.Shape) -> Any:
        """One part of the state before the first step."""
        raise NotImplementedError

    def zero_states(self, batch: ops.Shape) -> list[Any]:
        """Zeros of its own for each part make the first step look like the others to an exporter."""
        return [self.zero_state(batch) for _ in self.parts]

    def batch_of(self, input: Any) -> ops.Shape:
        return tuple(first_array(input).shape[:-1])

    def scan(self, input: Any, time: int, batch: ops.Shape) -> list[Array]:
        """For folded steps, each part of the state at every step."""
        raise NotImplementedError

    def zeros(self, shape: ops.Shape) -> Any:
        kind = kind_named(self.type())
        return stored(None, ops.full(shape, 0, kind.dtype, kind.device))

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "zeroTensor")

    # State

    def state_at(self, step: int, batch: ops.Shape) -> list[Any]:
        state = [self[part.history].get(step) for part in self.parts]
        if step == 0:
            state = [default(self[part.user_first], value) for part, value in zip(self.parts, state)]
            self.zeroTensor = self.zero_state(batch)  # Lua's backward pass needs it too
            if self.startState is not None:
                return self._listed(self.startState)
            return [default(value, zeros) for value, zeros in zip(state, self.zero_states(batch))]
        if any(value is None for value in state):
            raise Error(f"has no state for step {step}: call forget() to start a sequence")
        return state

    def last_state(self) -> list[Any]:
        return self.state_at(self.step - 1, ())

    def next_state(self, batch: ops.Shape) -> list[Any]:
        """The state that the coming step starts from. It is a copy if the step may write to the same buffers."""
        own = self.state_at(self.step - 1, batch)
        given = self.given_state(own)
        is_from_clone = self.keeps_steps() and self.step > 1 and self.step - 1 in self.sharedClones
        return own if is_from_clone and not given else list(copied(given or own))

    def _single(self, values: list[Any]) -> Any:
        return values if len(values) > 1 else values[0]

    def _listed(self, value: Any) -> list[Any]:
        return sequence(value, len(self.parts)) if len(self.parts) > 1 else [value]

    def _read(self, fields: list[str], step: int) -> Any:
        return self._single([self[name].get(step) for name in fields])

    def _write(self, fields: list[str], step: int, value: Any) -> None:
        for name, part in zip(fields, self._listed(as_tensors(value))):
            self[name][step] = part

    def getHiddenState(self, step: int | None = None) -> Any:
        """The state after a step, by default the last: h, or [h, c] for an LSTM."""
        return self._read([part.history for part in self.parts], default(step, self.step - 1))

    def setHiddenState(self, step: int | None, hiddenState: Any) -> None:
        """Step 0 is the state before the first."""
        self._write([part.history for part in self.parts], default(step, self.step - 1), hiddenState)

    def setStartState(self, startState: Any = None) -> None:
        """Sets the state from which every sequence starts, until it is set to None."""
        self.startState = as_tensors(startState)

    def getGradHiddenState(self, step: int) -> Any:
        """The gradient that the later steps gave to the state after a step."""
        return self._read([part.gradients for part in self.parts], step)

    def setGradHiddenState(self, step: int, gradHiddenState: Any) -> None:
        self._write([part.gradients for part in self.parts], step, gradHiddenState)

    # Running

    def advance(self, input: Any) -> list[Any]:
        state = self.next_state(self.batch_of(input))
        return self._listed(self.module_for_step().updateOutput([input, *state]))

    def updateOutput(self, input: Any) -> Any:
        if self.folded is None:
            state = self.advance(input)
            self.setHiddenState(self.step, self._single(state))
            return self.finish_step(state[0])
        time, *batch = self.folded
        history = self.scan(input, time, tuple(batch))
        last = [ops.reshape(last_step(part), (*batch, part.shape[2])) for part in history]
        self.setHiddenState(self.step, stored(None, self._single(last)))
        self.finish_step(self.outputs[self.step])
        self.output = stored(None, ops.reshape(history[0], (input.shape[0], history[0].shape[2])))
        return self.output

    def arguments_at(self, step: int, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        state = self.state_at(step - 1, self.batch_of(input))
        gradients = [self._gradOutputs[step]]
        for part, previous in zip(self.parts[1:], state[1:]):
            gradients.append(default(self._arriving(part, step), self.zeros(previous.shape)))
        return [input, *state], self._single(gradients)

    def _arriving(self, part: Part, step: int) -> Any:
        given = self[part.user_last_gradient] if step == self.step - 1 else None
        return default(given, self[part.gradients].get(step))

    def gradient_at(self, step: int, input: Any, gradOutput: Any) -> Any:
        self._gradOutputs[step] = stored(None, added(gradOutput, self._arriving(OUTPUT, step)))
        return self.hand_back(step, self.rewound(step).updateGradInput(*self.arguments_at(step, input, gradOutput)))

    def hand_back(self, step: int, gradients: Any) -> Any:
        """Keeps the state's gradient for the step before, and returns the input's."""
        self.setGradHiddenState(step - 1, self._single([entry(gradients, i + 2) for i in range(len(self.parts))]))
        return entry(gradients, 1)


@register
class Recurrence(Feedback):
    """output(t) = recurrentModule({input(t), output(t-1)}), one step in each call, from an output(0) of zeros.

    Shape: [batch x] one step -> [batch x] outputSize.

    Args:
        recurrentModule: The module for one step.
        outputSize: The size of one sample's output: a number, a list of sizes, or a list of those for a table.
        nInputDim: The dimensions of one sample. An input with one more is a batch.
        rho: How many steps are kept for the backward pass.
    """

    def __init__(self, recurrentModule: Module, outputSize: Any, nInputDim: int, rho: int | None = None) -> None:
        super().__init__(recurrentModule, default(rho, 9999))
        self.outputSize = [outputSize] if isinstance(outputSize, Real) else outputSize
        self.nInputDim, self.typeTensor = integer(self, "nInputDim", nInputDim), Tensor()

    def _use(self, module: Module) -> None:
        super()._use(module)
        self.module = module

    def batch_of(self, input: Any) -> ops.Shape:
        x = first_array(input)
        expect_rank(x, self.nInputDim, self.nInputDim + 1)
        return tuple(x.shape[: x.ndim - self.nInputDim])

    def zero_state(self, batch: ops.Shape, sizes: Any = None) -> Any:
        sizes = list(default(sizes, self.outputSize))
        if isinstance(sizes[0], Real):
            return self.zeros((*batch, *sizes))
        return [self.zero_state(batch, inner) for inner in sizes]

    def __str__(self) -> str:
        return f"{self.typename()} @ {self.modules[0]}"


@register
class LinearRNN(Recurrence):
    """h' = transfer(weight [x, h] + bias), from an h of zeros.

    Shape: [batch x] inputsize -> [batch x] outputsize, for one step in each call.

    Args:
        inputsize, outputsize: The numbers of features in and out.
        transfer: The activation, by default a Sigmoid.
    """

    def __init__(self, inputsize: int, outputsize: int, transfer: Module | None = None) -> None:
        self.inputsize, self.outputsize = integer(self, "inputsize", inputsize), integer(self, "outputsize", outputsize)
        linear = Linear(self.inputsize + self.outputsize, self.outputsize)
        super().__init__(sequential(JoinTable(1, 1), linear, default(transfer, Sigmoid())), self.outputsize, 1)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return "batch", self.inputsize

    def __str__(self) -> str:
        return f"{self.typename()}({self.inputsize} -> {self.outputsize})"


@register
class LookupRNN(Recurrence):
    """h' = transfer(merge({embedding[index], weight h + bias})), from an h of zeros. The index 0 embeds as zeros.

    Shape: batch indices -> batch x outputsize, for one step in each call.

    Args:
        nindex: The largest index.
        outputsize: The number of features.
        transfer: The activation, by default a Sigmoid.
        merge: What joins the two terms, by default a CAddTable.
    """

    def __init__(
        self, nindex: int, outputsize: int, transfer: Module | None = None, merge: Module | None = None
    ) -> None:
        self.nindex, self.outputsize = integer(self, "nindex", nindex), integer(self, "outputsize", outputsize)
        paths = parallel_table(LookupTableMaskZero(nindex, outputsize), Linear(outputsize, outputsize))
        step = sequential(paths, default(merge, CAddTable()), default(transfer, Sigmoid()))
        super().__init__(step, self.outputsize, 0)

    def expected_input(self, following: InputShape = None) -> InputShape:
        return ("batch",)

    def __str__(self) -> str:
        return f"{self.typename()}({self.nindex} -> {self.outputsize})"


@register
class Recurrent(Feedback):
    """output(t) = transfer(merge({input(x), feedback(output(t-1))})), and at first transfer(start(input(x))).

    It takes one step in each call. As an explicit state it has [output, started], where `started` is one number: 0
    before the first step, and 1 after it.

    Shape: the input of `input` -> the output of `transfer`.

    Args:
        start: The module for the first step, or the size of a learned bias.
        input: The module for the input.
        feedback: The module for the last output.
        transfer: The activation, by default a Sigmoid.
        rho: How many steps are kept for the backward pass.
        merge: What joins the two, by default a CAddTable.
    """

    def __init__(
        self,
        start: Any,
        input: Module,
        feedback: Module,
        transfer: Module | None = None,
        rho: int | None = None,
        merge: Module | None = None,
    ) -> None:
        start = start if isinstance(start, Module) else Add(start)
        super().__init__(start, default(rho, 99999))
        modules = start, input, feedback, default(transfer, Sigmoid()), default(merge, CAddTable())
        self.modules = [self.checked(module) for module in modules]
        self._rebuild()

    def _rebuild(self) -> None:
        self.startModule, self.inputModule, self.feedbackModule, self.transferModule, self.mergeModule = self.modules
        self.initialModule = sequential(step_clone(self.inputModule), self.startModule, step_clone(self.transferModule))
        paths = parallel_table(self.inputModule, self.feedbackModule)
        self.recurrentModule = sequential(paths, self.mergeModule, self.transferModule)
        self.sharedClones, self["nSharedClone"] = {2: self.recurrentModule}, None

    def upgrade(self) -> Iterator[str]:
        if not self.modules:
            self.modules = [self[f"{name}Module"] for name in ("start", "input", "feedback", "transfer", "merge")]
        tie([self.initialModule], self.recurrentModule)
        yield from super().upgrade()

    def children(self) -> list[tuple[Any, Any]]:
        return [("initialModule", self.initialModule), ("recurrentModule", self.recurrentModule)]

    def every_module(self) -> list[Module]:
        return [*super().every_module(), self.initialModule]

    def maskZero(self, nInputDim: int | None = None) -> NoReturn:
        raise UnsupportedError("Recurrent cannot be masked, since its first step differs: use nn.Recurrence")

    trimZero = maskZero

    def batch_of(self, input: Any) -> ops.Shape:
        return ()

    def last_state(self) -> list[Any]:
        return [*super().last_state(), stored(None, self.zeros((1,)).array + 1)]

    def _start(self) -> tuple[Any, Any]:
        """The last output, if any, and `started` if an explicit state gives it."""
        own = self.last_state() if self.step > 1 else None
        given = self.given_state(own)
        if given is None:
            return own and copied(own[0]), None
        if len(given) != 2 or Layer.untyped(given[1]).shape != (1,):
            raise ShapeError(f"expected a state of the last output and one number, got {summary(given)}")
        return given[0], given[1].array > 0

    def advance(self, input: Any) -> list[Any]:
        previous, started = self._start()
        if previous is None:
            return [self.initialModule.updateOutput(input)]
        output = self.module_for_step().updateOutput([input, previous])
        if started is None:
            return [output]
        first = self.initialModule.updateOutput(input)
        return [stored(None, ops.where(started, Layer.untyped(output), Layer.untyped(first)))]

    def scan(self, input: Any, time: int, batch: ops.Shape) -> list[Array]:
        weight, size = self.feedbackModule.weight.array, self.feedbackModule.weight.shape[0]
        typed = cast(Linear, self.feedbackModule).typed
        rows = typed(self.inputModule.updateOutput(input))
        drive = ops.reshape(rows, (time, *(batch or (1,)), size))
        zeros = ops.full_like(drive, 0, (size,))
        bias, start = (zeros if m.bias is None else m.bias.array for m in (self.feedbackModule, self.startModule))
        previous, started = self._start()
        state = ops.full_like(drive, 0, drive.shape[1:])
        if previous is not None:
            given = ops.shaped_like(typed(previous), state.shape)
            state = given if started is None else ops.where(started, given, state)
        if previous is None or started is not None:
            first = first_step(time, drive)
            first = first if started is None else ops.logical_and(first, ops.logical_not(started))
            drive = drive + ops.cast(first, drive.dtype) * (start - bias)
        eye = ops.to_device(np.eye(size, dtype=drive.dtype), ops.device_of(drive))
        if not isinstance(self.transferModule, Sigmoid):
            cell = "tanh" if isinstance(self.transferModule, Tanh) else "relu"
            return list(recur(cell, drive, (state,), Weights(eye, weight, bias)))
        # sigmoid(a) = (1 + tanh(a / 2)) / 2, so 2 h - 1 follows a recurrence in tanh.
        halved = Weights(eye / 2, weight / 4, bias / 2 + ops.reduce_sum(weight, 1) / 4)
        return [(recur("tanh", drive, (2 * state - 1,), halved)[0] + 1) / 2]

    def module_at(self, step: int) -> Any:
        return self.initialModule if step == 1 else super().module_at(step)

    def arguments_at(self, step: int, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return (input, self._gradOutputs[1]) if step == 1 else super().arguments_at(step, input, gradOutput)

    def hand_back(self, step: int, gradients: Any) -> Any:
        return gradients if step == 1 else super().hand_back(step, gradients)

    def __str__(self) -> str:
        start, input = (indented(module, "    |    ") for module in (self.startModule, self.inputModule))
        return (
            f"{self.typename()} {{\n  [{{input(t), output(t-1)}} -> (1) -> (2) -> (3) -> output(t)]\n"
            f"  (1):  {{\n    input(t)\n      |`-> (t==0): {start}\n      |`-> (t~=0): {input}\n"
            f"    output(t-1)\n      |`-> {indented(self.feedbackModule, '      |    ')}\n  }}\n"
            f"  (2): {indented(self.mergeModule, '  ')}\n  (3): {indented(self.transferModule, '  ')}\n}}"
        )
