"""What modules and criteria have in common, such as a tensor type and its casts; and the Criterion protocol."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, overload

from nn.core.calls import guard_protocol
from nn.core.objects import TorchObject, register
from nn.errors import ArgumentError, ExportError
from nn.ops.backend import namespace_on
from nn.t7.traverse import parts, tuple_like, walk
from nn.torch import Tensor
from nn.torch.types import Kind, default_kind, kind_named
from nn.trace import Cell

T = TypeVar("T", bound="Component")
TensorCache = dict[Any, Any]
TypeName = str | type[Tensor]


class Component(TorchObject):
    """What modules and criteria have in common: the protocol's guard, and a tensor type."""

    __slots__ = ("_predictor",)  # not a field
    _predictor: Any
    _make_node: ClassVar[Callable[[Any, Any], Any]]  # `nn` supplies it, since graphs are built on this package

    output: Any = None
    gradInput: Any = None
    _type: str | None = None

    def __new__(cls: builtins.type[T], *_: Any, **__: Any) -> T:
        component = super().__new__(cls)
        component._predictor = None
        return component

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        guard_protocol(cls)

    def __call__(self, *arguments: Any) -> Any:
        """Makes a graph node of no argument or of nodes, as under nngraph. Given tensors, it runs as in plain nn."""
        if not arguments:
            return self._make_node(None)
        input = arguments[0]
        parts = input if isinstance(input, (list, tuple)) else [input]
        if input is None or not parts or any(isinstance(part, TorchObject) for part in parts):
            if len(arguments) > 1:
                raise ArgumentError("several input nodes go in one list: module([first, second])")
            return self._make_node(parts)
        return _run(self, *arguments)

    def __neg__(self) -> Any:
        """nngraph's `-module`: a node without inputs."""
        return self()

    def __rsub__(self, inputs: Any) -> Any:
        """nngraph's `[a, b] - module`."""
        return self(inputs)

    @overload
    def type(self) -> str: ...
    @overload
    def type(self: T, type: TypeName, tensorCache: TensorCache | None = None) -> T: ...
    def type(self, type: TypeName | None = None, tensorCache: TensorCache | None = None) -> Any:
        """The tensor type's name, or with one given, this object after a cast of all its tensors to that type.

        Args:
            type: A tensor class or its name, such as "torch.FloatTensor".
            tensorCache: An empty dict. Objects that share storages go on sharing if they are cast with the same one.
        """
        if type is None:
            return self._type or self._evident_type()
        cast_in_place(self, kind_named(type), tensorCache)
        return self

    def _evident_type(self) -> str:
        known = [buffer for buffer in (self.output, self.gradInput) if isinstance(buffer, Tensor)]
        return known[0].type() if known else default_kind().tensor_name

    def float(self: T, tensorCache: TensorCache | None = None) -> T:
        """Casts to Float, in place.

        Args:
            tensorCache: As for `type`.
        """
        return self.type("torch.FloatTensor", tensorCache)

    def double(self: T, tensorCache: TensorCache | None = None) -> T:
        """Casts to Double, in place.

        Args:
            tensorCache: As for `type`.
        """
        return self.type("torch.DoubleTensor", tensorCache)

    def cuda(self: T, tensorCache: TensorCache | None = None) -> T:
        """Moves to the GPU as Float, in place.

        Args:
            tensorCache: As for `type`.
        """
        return self.type("torch.CudaTensor", tensorCache)

    def cudaDouble(self: T, tensorCache: TensorCache | None = None) -> T:
        """Moves to the GPU as Double, in place.

        Args:
            tensorCache: As for `type`.
        """
        return self.type("torch.CudaDoubleTensor", tensorCache)

    def cudaHalf(self: T, tensorCache: TensorCache | None = None) -> T:
        """Moves to the GPU as Half, in place.

        Args:
            tensorCache: As for `type`.
        """
        return self.type("torch.CudaHalfTensor", tensorCache)


def cast_tensor(tensor: Tensor, kind: Kind, cache: TensorCache) -> Tensor:
    """The same view of a cast of the tensor's whole storage."""
    if tensor.kind is kind:
        return tensor
    if (tensor, kind) not in cache and isinstance(tensor, Cell):  # a forward pass casts a module that it has made
        if tensor.shape and any(tensor.shares_storage(other) for other, _ in cache):
            raise ExportError("casts tensors that share memory, which cannot be recorded")
        cache[tensor, kind] = tensor.type(kind.tensor_name)
    if (tensor, kind) not in cache:
        storage, offset, shape, strides = tensor.layout()
        if shape and (storage, kind) not in cache:
            cache[storage, kind] = storage.type(kind.storage_name)
        cache[tensor, kind] = kind.tensor.over(cache[storage, kind], offset, shape, strides) if shape else kind.tensor()
    result: Tensor = cache[tensor, kind]
    return result


def cast_in_place(root: Any, kind: Kind, cache: TensorCache | None = None) -> None:
    """Casts the tensors inside an object or a table. If a cast fails, as on a full GPU, nothing has changed."""
    namespace_on(kind.device)
    cache = {} if cache is None else cache
    pending, seen = [(root, kind)], {id(root)}
    changes: list[tuple[Any, Any, Any]] = []
    overriders: list[tuple[Any, Kind]] = []

    def cast(value: Any, target: Kind) -> Any:
        """What takes the value's place. Tables and objects stay, and are gone through later."""
        if isinstance(value, Tensor):
            return cast_tensor(value, target, cache)
        if isinstance(value, tuple):
            return tuple_like(value, [cast(item, target) for item in value])
        if isinstance(value, (list, dict, TorchObject)) and id(value) not in seen:
            seen.add(id(value))
            overrides = isinstance(value, Component) and type(value).type is not Component.type
            (overriders if overrides else pending).append((value, target))
        return value

    for holder, wanted in pending:
        content, is_object = parts(holder), isinstance(holder, TorchObject)
        for key, value in enumerate(content) if isinstance(content, list) else content.items():
            target = holder.field_kind(key, wanted) if is_object else wanted
            if target is not None:
                unused = is_object and key in holder.scratch_fields and isinstance(value, Tensor)
                changes.append((content, key, target.tensor() if unused else cast(value, target)))
        if isinstance(holder, Component):
            changes.append((content, "_type", wanted.tensor_name))
            holder._predictor = None  # its plans would keep the old tensors alive
    for component, target in overriders if kind.device == "cuda" else ():
        for value in walk(component):  # fills the cache while a lack of memory can still be harmless
            if isinstance(value, Tensor):
                cast_tensor(value, target, cache)
    for content, key, value in changes:
        content[key] = value
    for component, target in overriders:
        component.type(target.tensor_name, cache)


@register
class Criterion(Component):
    """A loss: `forward(input, target)` gives a number, and `backward(input, target)` its gradient.

    Shape: input, target -> a number.
    """

    def __init__(self) -> None:
        self.gradInput = Tensor()
        self.output = 0

    def forward(self, input: Any, target: Any = None) -> Any:
        """The loss, which is also kept as `self.output`.

        Args:
            input: A tensor or an array, or a table of them.
            target: What the input is compared with.
        """
        return self.updateOutput(input, target)

    def backward(self, input: Any, target: Any = None) -> Any:
        """The loss's gradient for the input, which is also kept as `self.gradInput`.

        Args:
            input: A tensor or an array, or a table of them.
            target: What the input is compared with.
        """
        return self.updateGradInput(input, target)

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        return None

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        return None

    def setZeroMask(self, zeroMask: Any) -> None:
        """Gives the criteria inside a mask that is 1 at the padding, or False if there is none, as in torch/rnn."""
        for inner in *getattr(self, "criterions", ()), getattr(self, "criterion", None):
            if inner is not None:
                inner.setZeroMask(zeroMask)


def _run(component: Any, input: Any, other: Any = None) -> Any:
    if isinstance(component, Criterion):
        return component.forward(input, other), component.backward(input, other)
    output = component.forward(input)
    return output if other is None else (output, component.backward(input, other))
