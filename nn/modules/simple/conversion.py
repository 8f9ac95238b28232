"""Layers that change the element type, the device or the layout."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from nn import ops
from nn.core import Container, Layer, Module, register
from nn.core.buffers import aliased, stored
from nn.core.component import TypeName
from nn.core.conventions import as_kind, default, expect_size
from nn.core.nested import expect_tensor
from nn.core.objects import StoredMethod
from nn.errors import ArgumentError, Error, printable
from nn.modules.arguments import flag
from nn.modules.containers import Sequential
from nn.modules.simple.shape import Identity, Reshape, Transpose
from nn.modules.simple.slicing import Select
from nn.t7 import Record
from nn.torch import Tensor
from nn.torch.types import Kind, default_kind, kind_named

__all__ = ["Convert", "Copy"]

_PASSING_METHODS = ("updateOutput", "updateGradInput")


def _converted(old: Any, tensor: Any, kind: Kind) -> Tensor:
    """A copy of `tensor` as `kind`, in the tensor `old` if that can hold it."""
    copy: Tensor = stored(old, as_kind(Layer.untyped(tensor), kind), tensor)
    return copy


@register
class Copy(Module):
    """y = x, copied as another tensor type.

    Shape: any -> the same.

    Args:
        intype, outtype: The types of gradInput and of the output, such as "torch.FloatTensor". Each defaults to the
            default type.
        forceCopy: Whether it copies even between equal types, which otherwise pass through.
        dontCast: Whether a cast of the model leaves both types alone. Even then, two types on one device follow the
            model to another, because a file's Cuda types are loaded as the CPU's.
    """

    dontCast: bool | None = None
    passes_through: bool | None = None
    lua_methods: Any = None
    """The two functions with which Copy.lua passes through, kept from a file to be saved again."""

    def __init__(
        self,
        intype: TypeName | None = None,
        outtype: TypeName | None = None,
        forceCopy: bool | None = False,
        dontCast: bool | None = None,
    ) -> None:
        super().__init__()
        source, target = (default_kind() if name is None else kind_named(name) for name in (intype, outtype))
        self.gradInput, self.output = source.tensor(), target.tensor()
        self.passes_through = (source is target and not flag(self, "forceCopy", forceCopy)) or None
        self.dontCast = flag(self, "dontCast", dontCast) or None

    def field_kind(self, name: Any, kind: Kind) -> Kind | None:
        if not self.dontCast:
            return kind
        devices = {end.device for end in (self.gradInput, self.output) if isinstance(end, Tensor)}
        return self[name].kind.on(kind.device) if isinstance(self[name], Tensor) and len(devices) == 1 else None

    def restore(self, record: Record) -> None:
        super().restore(record)
        if all(isinstance(vars(self).get(name), StoredMethod) for name in _PASSING_METHODS):
            self.lua_methods = {name: vars(self).pop(name).function for name in _PASSING_METHODS}
            self.passes_through = True

    def to_record(self) -> Record:
        record = super().to_record()
        if self.lua_methods:
            record.fields.pop("passes_through", None)
            record.fields.update(record.fields.pop("lua_methods"))
        return record

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), "lua_methods")

    def updateOutput(self, input: Any) -> Any:
        if self.passes_through:
            self.output = aliased(self.output, expect_tensor(input))
            return input
        self.output = _converted(self.output, input, self.output.kind)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if self.passes_through:
            self.gradInput = aliased(self.gradInput, expect_tensor(gradOutput))
            return gradOutput
        self.gradInput = _converted(self.gradInput, gradOutput, default(self.gradInput, input).kind)
        return self.gradInput


@register
class Convert(Container):
    """Casts the input to this module's type, and changes its layout: from "bchw" to "bhwc" or "bf", for example.

    The first input builds `converter`, the module that does it.

    Shape: inputShape -> outputShape.

    Args:
        inputShape: A letter for each dimension: b is the batch, which may be absent, and f all the features. By default
            any input is only cast.
        outputShape: The letters of the output, by default the same.
    """

    scratch_fields = ("_input", "_gradInput", "__input", "__output", "__gradInput", "__gradOutput")

    converter: Any = None
    transposition: bool | None = None

    def __init__(self, inputShape: str | None = None, outputShape: str | None = None) -> None:
        super().__init__()
        if not all(shape is None or isinstance(shape, str) for shape in (inputShape, outputShape)):
            raise ArgumentError(f'Convert takes shapes such as "bchw", got {inputShape!r} and {outputShape!r}')
        if inputShape is None and outputShape is not None:
            raise ArgumentError("Convert needs an inputShape to go with its outputShape")
        inputShape = default(inputShape, "b*")
        source, target = (s if "b" in s else f"b{s}" for s in (inputShape, default(outputShape, inputShape)))
        if (source == "b*") != (target == "b*"):
            raise ArgumentError(f"Convert needs both shapes or neither to be b*, got {source} and {target}")
        self.inputShape, self.outputShape = source, target
        self.inputBatchDim, self.outputBatchDim = source.index("b") + 1, target.index("b") + 1
        self.nInputDim, self.nOutputDim = (-1, -1) if source == "b*" else (len(source), len(target))
        self.transposition = sorted(source) == sorted(target)

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        super().replace_children(callback)
        self.converter = self.modules[0] if self.modules else None

    def _transposer(self) -> Module:
        letters, swaps = list(self.inputShape), []
        for place, letter in enumerate(self.outputShape):
            if (found := letters.index(letter)) != place:
                letters[place], letters[found] = letter, letters[place]
                swaps.append([found + 1, place + 1])
        return Transpose(*swaps) if swaps else Identity()

    def _built(self, batch: Tensor) -> Module:
        source, target, dim = self.inputShape, self.outputShape, self.inputBatchDim
        if self.transposition:
            return self._transposer()
        if source == "b" and target in ("bf", "bt"):
            return Reshape(1)
        if target == "b" and source in ("bt", "tb", "bf", "fb"):
            if "f" in source:
                expect_size(batch.size(3 - dim), 1, "feature")
            return Select(3 - dim, 1)
        if target != "bf" or source == "bt":
            raise ArgumentError(f"cannot convert {printable(source)} to {printable(target)}")
        steps: list[Module] = [Transpose([1, dim])] if dim != 1 else []
        if len(source) > 2:
            steps.append(Reshape(int(prod(ops.replaced(batch.shape, dim - 1)))))
        if len(steps) == 2:
            return Sequential().add(steps[0]).add(steps[1])
        return steps[0] if steps else Identity()

    def _batch(self, input: Any) -> Tensor:
        batch = expect_tensor(input).type(self.type())
        return batch.unsqueeze(self.inputBatchDim) if batch.dim() < self.nInputDim else batch

    def updateOutput(self, input: Any) -> Any:
        batch = self._batch(input)
        if self.converter is None:
            self.converter = self._built(batch).type(self.type())
            self.modules = [self.converter]
        output = self.converter.updateOutput(batch)
        self.output = output if batch.dim() == input.dim() else output._slice(self.outputBatchDim, 1)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        if self.converter is None:
            raise Error("has no converter yet: call forward first")
        expect_tensor(gradOutput)
        self.gradInput = self.converter.updateGradInput(self._batch(input), gradOutput).contiguous().viewAs(input)
        return self.gradInput
