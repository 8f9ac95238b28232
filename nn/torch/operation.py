"""One definition of an operation gives all of Torch7's ways to call it.

A definition is a function from arrays to arrays. Its parameters are annotated with the roles in `arguments`, and
stand in Lua's order; they are keyword-only so that one in the middle may have a default. From

    @in_place
    def addcmul(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array: ...

come `torch.addcmul([result,] x, [value,] a, b)`, `x.addcmul([value,] a, b)` and `result.addcmul(x, [value,] a, b)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, update_wrapper
from math import prod
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nn.errors import ArgumentError, Error, TypeMismatchError
from nn.ops.backend import Array, device_of, to_device
from nn.torch.arguments import SIZES, TENSORS, Role, concrete, is_tensor_like
from nn.torch.layout import Layout
from nn.torch.types import default_kind, is_number, kind_of

if TYPE_CHECKING:
    from nn.torch.tensor import Tensor

R = TypeVar("R")
Definition: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = tuple[Any, ...]
Receiver: TypeAlias = Literal["source", "result", "both"]


class _Parameter(NamedTuple):
    name: str
    role: Role
    optional: bool


@cache
def _parameters(definition: Definition) -> tuple[_Parameter, ...]:
    listed = inspect.signature(definition, eval_str=True).parameters.values()
    return tuple(_Parameter(p.name, p.annotation.__metadata__[0], p.default is not p.empty) for p in listed)


def _bind(parameters: Sequence[_Parameter], arguments: Arguments) -> list[tuple[_Parameter, Any]] | None:
    """Pairs arguments with parameters, or gives None. As in Lua, earlier optional parameters are filled first."""
    if not parameters:
        return None if arguments else []
    first, rest = parameters[0], parameters[1:]
    if first.role is SIZES:
        return [(first, arguments)] if arguments and SIZES.accepts(arguments) else None
    if arguments and first.role.accepts(arguments[0]) and (bound := _bind(rest, arguments[1:])) is not None:
        return [(first, arguments[0]), *bound]
    if not first.optional:
        return None
    return _bind(rest, arguments[1:] if arguments and arguments[0] is None else arguments)


class Operation(Generic[R]):
    """A function of `nn.torch` that is also a method of tensors. `receiver` says what the method's tensor is."""

    def __init__(
        self,
        definition: Definition,
        receiver: Receiver,
        results: int = 1,
        any_type: bool = False,
        keeps_sizes: bool = False,
    ) -> None:
        update_wrapper(self, definition)
        self._name, self._definitions = definition.__name__, [definition]
        self._receiver, self._results, self._any_type, self._keeps_sizes = receiver, results, any_type, keeps_sizes

    def overload(self, definition: Definition) -> Definition:
        """Adds a definition for other arguments."""
        self._definitions.append(definition)
        return definition

    def __call__(self, *arguments: Any) -> R:
        if self._receiver == "both" and arguments and all(map(is_number, arguments)):
            return self._on_numbers(*arguments)
        return self._run(self._as_function(arguments), arguments)

    def _on_numbers(self, *numbers: float) -> R:
        """As in torch.sqrt(2): each number stands for a tensor of one, unless a number is wanted there."""
        roles = [parameter.role for parameter in _parameters(self._definitions[0])] + [None] * len(numbers)
        double = kind_of("float64", "cpu").tensor
        arguments = tuple(n if role and role.accepts(n) else double([n]) for n, role in zip(numbers, roles))
        result: Any = self._run(iter([((), arguments)]), numbers)
        number: R = result.array.item()
        return number

    def __get__(self, tensor: Layout | None, owner: object = None) -> Callable[..., R]:
        return self if tensor is None else partial(self._method, tensor)

    def _method(self, tensor: Layout, *arguments: Any) -> R:
        return self._run(self._as_method(tensor, arguments), (tensor, *arguments))

    # A reading of a call is the tensors that take the results, and the arguments of the definition.

    def _as_function(self, arguments: Arguments) -> Iterator[tuple[Arguments, Arguments]]:
        for count in range(self._results + 1):
            if all(map(is_tensor_like, arguments[:count])):
                yield arguments[:count], arguments[count:]

    def _as_method(self, tensor: Layout, arguments: Arguments) -> Iterator[tuple[Arguments, Arguments]]:
        if self._receiver == "source":
            yield from self._as_function((tensor, *arguments))
            return
        if self._receiver == "both":
            yield (tensor,), (tensor, *arguments)
        yield (tensor,), arguments
        if self._receiver == "both" and arguments and not is_tensor_like(arguments[0]):
            yield (tensor,), (arguments[0], tensor, *arguments[1:])  # as in m.addmm(beta, alpha, a, b)

    def _run(self, readings: Iterator[tuple[Arguments, Arguments]], given: Arguments) -> R:
        for targets, arguments in readings:
            for definition in self._definitions:
                if (bound := _bind(_parameters(definition), arguments)) is not None:
                    try:
                        with np.errstate(all="ignore"):
                            result: R = self._compute(definition, bound, targets)
                    except Error as error:
                        error.path.insert(0, f"torch.{self._name}")
                        raise
                    return result
        got = ", ".join(type(argument).__name__ for argument in given)
        raise ArgumentError(f"expected {' or '.join(map(self._usage, self._definitions))}, got ({got})")

    def _usage(self, definition: Definition) -> str:
        names = [f"[{p.role.name}]" if p.optional else p.role.name for p in _parameters(definition)]
        return f"torch.{self._name}({', '.join(['[result]'] * self._results + names)})"

    def _compute(self, definition: Definition, bound: list[tuple[_Parameter, Any]], targets: Arguments) -> Any:
        leading = (value[0] if parameter.role is TENSORS else value for parameter, value in bound)
        source = next(map(concrete, filter(is_tensor_like, leading)), None)
        for target in targets:
            concrete(target)
        made = definition(**{parameter.name: parameter.role.convert(value, source) for parameter, value in bound})
        if source is None:
            targets = targets or (default_kind().tensor(),)
        if isinstance(made, tuple):
            padded = [*targets, *[None] * (len(made) - len(targets))]
            return tuple(map(_store, made, [self._target(*pair) for pair in zip(made, padded)]))
        if not is_tensor_like(made) or made.ndim == 0:
            if targets:
                raise ArgumentError("gives a number here, so it takes no result tensor")
            return made.item() if hasattr(made, "item") else made
        if self._keeps_sizes and prod(targets[0].shape or (0,)) == made.size:
            made = made.reshape(targets[0].shape)
        return _store(made, self._target(made, targets[0] if targets else None))

    def _target(self, array: Array, given: Any) -> Layout:
        kind = kind_of(array.dtype, device_of(array))
        if given is None:
            return kind.tensor()
        target = concrete(given)
        if target.kind is not kind and not self._any_type:
            raise TypeMismatchError(f"the result must be a {kind.tensor_name}, got a {target.kind.tensor_name}")
        if target is not given and (given.shape != array.shape or not target._storage.exported):
            raise ArgumentError("an array can take a result only if it is writable and has the right shape")
        return target


def _store(array: Array, target: Layout) -> Layout:
    return target.assign(to_device(array.astype(target.dtype, copy=False), target.device))


def in_place(definition: Definition) -> Operation[Tensor]:
    """The method overwrites its tensor, which is also the source unless another is given."""
    return Operation(definition, "both")


def into(definition: Definition) -> Operation[Tensor]:
    """The method's tensor only takes the result."""
    return Operation(definition, "result")


def constructor(definition: Definition) -> Operation[Tensor]:
    """Has no source. The result is cast to the type of the tensor that takes it, or else to the default type."""
    return Operation(definition, "result", any_type=True)


def progression(definition: Definition) -> Operation[Tensor]:
    """As `constructor`, but a result tensor that has the right number of elements keeps its sizes."""
    return Operation(definition, "result", any_type=True, keeps_sizes=True)


def fresh(definition: Definition) -> Operation[Any]:
    """The method is the function: it gives a new tensor, or a number where the definition gives no dimensions."""
    return Operation(definition, "source")


def comparison(definition: Definition) -> Operation[Tensor]:
    """As `fresh`, but a result tensor of any type may take the booleans."""
    return Operation(definition, "source", any_type=True)


def with_indices(definition: Definition) -> Operation[Any]:
    """As `fresh`, with two results: values, and where they came from."""
    return Operation(definition, "source", results=2)
