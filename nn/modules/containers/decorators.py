"""Containers of one module, which change how it is called, or watch it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from math import isnan, prod
from time import perf_counter
from typing import Any, TypeVar

from nn.core import Container, Module, register
from nn.core.buffers import aliased, refilled, stored
from nn.core.conventions import as_kind, default, lua_text
from nn.core.nested import entries, entry, expect_tensor, is_table, table_like, tensors
from nn.errors import ArgumentError, Error, ShapeError
from nn.modules.arguments import flag, integer, optional
from nn.ops.dispatch import RECORDER
from nn.t7 import Record
from nn.torch import Tensor
from nn.torch.types import Kind, is_number, kind_named

__all__ = ["GPU", "Bottle", "Decorator", "DontCast", "NaN", "Profile"]

G = TypeVar("G", bound="GPU")
_IDS = count(1)


@register
class Decorator(Container):
    """Passes every call on to one module: the base of classes that change how a module is called.

    Shape: that of the module.

    Args:
        module: The module to run.
    """

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add(module)

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        """The arguments with which the module goes backward."""
        return input, gradOutput

    def updateOutput(self, input: Any) -> Any:
        self.output = self.modules[0].updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self.modules[0].accGradParameters(*self.inner(input, gradOutput), scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.modules[0].accUpdateGradParameters(*self.inner(input, gradOutput), lr)

    def sharedAccUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.modules[0].sharedAccUpdateGradParameters(*self.inner(input, gradOutput), lr)

    def heading(self) -> str:
        """What `tostring` puts before the module."""
        return self.typename()

    def __str__(self) -> str:
        return f"{self.heading()} @ {self.modules[0]}"


@register
class Bottle(Decorator):
    """Folds leading dimensions into the batch, so that a module takes more dimensions than it was made for.

    Shape: a x b x ... x sample -> a x b x ... x the module's output for a sample.

    Args:
        module: The module to run.
        nInputDim: How many dimensions the module takes, with its batch.
        nOutputDim: How many it gives, by default as many.
    """

    def __init__(self, module: Module, nInputDim: int | None = 2, nOutputDim: int | None = None) -> None:
        super().__init__(module)
        self.nInputDim = integer(self, "nInputDim", nInputDim, 2)
        self.nOutputDim = integer(self, "nOutputDim", nOutputDim, self.nInputDim)
        self.dimDelta = self.nInputDim - self.nOutputDim
        self.inShape, self.outShape = Tensor(self.nInputDim), Tensor(self.nOutputDim)  # Lua fills these

    def _folded(self, input: Tensor) -> Tensor:
        count = expect_tensor(input).dim() - self.nInputDim + 1
        return input if count <= 1 else input.contiguous().view(prod(input.shape[:count]), *input.shape[count:])

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        return self._folded(input), expect_tensor(gradOutput).contiguous().viewAs(self.modules[0].output)

    def updateOutput(self, input: Any) -> Any:
        output = self.modules[0].updateOutput(self._folded(input))
        count = input.dim() - self.nInputDim + 1
        if count > 1:
            if output.dim() != self.nOutputDim:
                raise ShapeError(f"expected {self.nOutputDim} output dimensions, got {output.dim()}")
            lead = input.shape[: count - 1]
            output = output.contiguous().view(*lead, output.shape[0] // prod(lead), *output.shape[1:])
        self.output = aliased(self.output, output)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        inner = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        self.gradInput = None if inner is None else aliased(self.gradInput, inner.contiguous().viewAs(input))
        return self.gradInput


def _type_in(value: Any) -> str | None:
    return next((tensor.type() for tensor in tensors(value)), None)


def _shapes_in(value: Any) -> list[Any]:
    return [tensor.shape for tensor in tensors(value)]


def _copied(old: Any, value: Any, type_name: Any) -> Any:
    """A tensor or a table of them in another type, in the tensors of `old` where they will do."""
    if is_table(value):
        pairs = [(key, _copied(entry(old, key), item, type_name)) for key, item in entries(value)]
        return refilled(old, table_like(value, pairs))
    return stored(old, as_kind(value.array, kind_named(type_name)), value) if isinstance(value, Tensor) else value


@register
class DontCast(Decorator):
    """Keeps its module out of every cast, such as `float()` or `cuda()`.

    Shape: that of the module.

    Args:
        module: The module that keeps its type.
        castin: Whether the input is converted to `moduleType`, and gradInput back.
        castout: Whether the output is converted to this decorator's type, and gradOutput back. It defaults to `castin`.
        moduleType: Such as "torch.FloatTensor". By default that of the module's output or parameters.
    """

    kept_fields = ("_input", "_gradOutput")
    castin: bool | None = None
    castout: bool | None = None
    moduleType: str | None = None
    _input: Any = None
    _gradOutput: Any = None

    def __init__(
        self, module: Module, castin: bool | None = None, castout: bool | None = None, moduleType: str | None = None
    ) -> None:
        super().__init__(module)
        self.castin, self.moduleType = optional(flag, self, "castin", castin), moduleType
        self.castout = self.castin if castout is None else flag(self, "castout", castout)
        if (self.castin or self.castout) and moduleType is None:
            self.moduleType = _type_in([module.output, module.parameters()])
            if self.moduleType is None:
                raise ArgumentError(f"DontCast cannot tell the type of {module.typename()}: give moduleType")

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        if self.moduleType and kind_named(self.modules[0].type()).device == "cpu":  # a GPU file loaded on the host
            self.moduleType = kind_named(self.moduleType).on_host().tensor_name

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        return kind if (name == "output" and self.castout) or (name == "gradInput" and self.castin) else None

    def _inward(self, field: str, value: Any, wanted: bool | None, *, reuse: bool = False) -> Any:
        """`value` in the module's type. With `reuse`, the copy that an earlier step of this pass left in the field."""
        if not wanted or _type_in(value) == self.moduleType:
            return value
        if not reuse or _shapes_in(self[field]) != _shapes_in(value):
            self[field] = _copied(self[field], value, self.moduleType)
        return self[field]

    def _outward(self, old: Any, value: Any, wanted: bool | None) -> Any:
        return _copied(old, value, _type_in(old) or self.type()) if wanted else value

    def inner(self, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        input = self._inward("_input", input, self.castin, reuse=True)
        return input, self._inward("_gradOutput", gradOutput, self.castout, reuse=True)

    def updateOutput(self, input: Any) -> Any:
        output = self.modules[0].updateOutput(self._inward("_input", input, self.castin))
        self.output = self._outward(self.output, output, self.castout)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        gradOutput = self._inward("_gradOutput", gradOutput, self.castout)
        gradient = self.modules[0].updateGradInput(*self.inner(input, gradOutput))
        self.gradInput = self._outward(self.gradInput, gradient, self.castin)
        return self.gradInput


@register
class GPU(Decorator):
    """Names the GPU on which Torch7 runs its module. Here the numbers are kept, and the current GPU does the work.

    Shape: that of the module.

    Args:
        module: The module to run.
        device: The number of the GPU that runs it, from 1.
        outdevice: That of the GPU that gets the output, by default the same.
    """

    scratch_fields = ("_input", "_gradOutput")

    def __init__(self, module: Module, device: int, outdevice: int | None = None) -> None:
        super().__init__(module)
        if not is_number(device):
            raise ArgumentError(f"GPU: the device must be a number, got {device!r}")
        self.device: int = device
        self.outdevice: int = default(outdevice, device)
        if kind_named(module.type()).device == "cuda":
            self.type(module.type())

    def setDevice(self: G, device: int | None = None) -> G:
        self.device = default(device, self.device)
        return self

    def to_record(self) -> Record:
        record = super().to_record()
        record["_type"] = self.type()
        record.payload.insert(0, [self.type(), self.device])  # Lua picks the device before it reads the fields
        return record

    def heading(self) -> str:
        return f"{self.typename()}({lua_text(self.device)})"


@register
class NaN(Decorator):
    """Raises an error as soon as its module gives a NaN, and says where that came from.

    It watches `forward` and `backward`, and plays no part in `predict` or in an export.

    Shape: that of the module.

    Args:
        module: The module to watch.
        id: The number by which the error names it. By default the next of a count.
    """

    def __init__(self, module: Module, id: int | None = None) -> None:
        super().__init__(module)
        self.id = self.newId() if id is None else id

    @staticmethod
    def newId() -> int:
        return next(_IDS)

    @staticmethod
    def recursiveIsNaN(tensor: Any) -> bool:
        """Whether the sum of a tensor, or of any in a table, is NaN."""
        return any(isnan(float(each.array.sum(dtype="float64"))) for each in tensors(tensor))

    def _check(self, result: str, value: Any, **causes: Any) -> None:
        if RECORDER.get() is None and self.recursiveIsNaN(value):
            culprit = next((name for name, cause in causes.items() if self.recursiveIsNaN(cause)), result)
            raise Error(f"NaN found in {culprit} of module {self}")

    def updateOutput(self, input: Any) -> Any:
        weights = [module.own_parameters() for module in self.listModules()]
        self._check("output", super().updateOutput(input), input=input, parameters=weights)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self._check("gradInput", super().updateGradInput(input, gradOutput), gradOutput=gradOutput)
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        super().accGradParameters(input, gradOutput, scale)
        self._check("gradParameters", self.parameters()[1])

    def heading(self) -> str:
        return f"{self.typename()}({lua_text(self.id)})"


@register
class Profile(Decorator):
    """Prints the time that its module takes in `forward` and `backward`. It plays no part in `predict` or in an export.

    Shape: that of the module.

    Args:
        module: The module to time.
        print_interval: After how many passes in one direction their time is printed.
        name: What the printed line calls the module, by default its class.
    """

    def __init__(self, module: Module, print_interval: int | None = 100, name: str | None = None) -> None:
        super().__init__(module)
        self.module = module
        self.print_interval, self.name = default(print_interval, 100), default(name, module.typename())
        self.numFwds = self.numBwds = self.summedFwdTime = self.summedBwdTime = 0
        self.timer = Record("torch.Timer", payload=[])  # only Lua uses it

    @contextmanager
    def _timed(self, direction: str, passes: str, seconds: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self[passes] += 1
        self[seconds] += perf_counter() - start
        if self[passes] == self.print_interval and RECORDER.get() is None:
            print(f"{lua_text(self.name)} took {self[seconds]:.3f} seconds for {self[passes]} {direction} passes")
            self[passes] = self[seconds] = 0

    def updateOutput(self, input: Any) -> Any:
        with self._timed("forward", "numFwds", "summedFwdTime"):
            return super().updateOutput(input)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        with self._timed("backward", "numBwds", "summedBwdTime"):
            return super().updateGradInput(input, gradOutput)

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        super().replace_children(callback)
        self.module = self.modules[0]

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "numFwds", "numBwds", "summedFwdTime", "summedBwdTime", "timer")
