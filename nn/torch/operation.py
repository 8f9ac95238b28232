"""One definition of an operation gives all of Torch7's ways to call it.

A definition is a function from arrays to arrays. Its parameters are annotated with the roles in `arguments`, and
stand in Lua's order; they are keyword-only so that one in the middle may have a default. From

    @in_place
    def addcmul(*, x: Elements, value: Real = 1, a: Paired, b: Paired) -> Array: ...

come `torch.addcmul([result,] x, [value,] a, b)`, `x.addcmul([value,] a, b)` and `result.addcmul(x, [value,] a, b)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, update_wrapper
from itertools import zip_longest
from math import prod
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from nn.errors import ArgumentError, Error, ExportError, TypeMismatchError
from nn.ops.backend import Abstract, Array, to_device
from nn.ops.generator import Generator
from nn.ops.sizes import Shape, example
from nn.torch.arguments import SIZES, TENSORS, Role, is_scalar, is_tensor_like, usable
from nn.torch.layout import Layout, TensorLike
from nn.torch.types import TRACER, Tracer, default_kind, is_number, kind_of

if TYPE_CHECKING:
    from nn.torch.tensors import Tensor, TensorOrNumber

R = TypeVar("R", covariant=True)
Definition: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = tuple[Any, ...]
Receiver: TypeAlias = Literal["source", "result", "both"]
Argument: TypeAlias = "TensorLike | float | Iterable[float] | Sequence[TensorLike] | str | Generator | None"

_AS_METHOD = {
    "both": "As a method it overwrites its tensor, which is also `x` unless that is given.",
    "result": "As a method it overwrites its tensor, which stands for the result.",
    "source": "As a method it takes its tensor for the first argument.",
}
_KEYWORD_ADVICE = {
    "keepdim": "the dimension always stays, with size 1; squeeze(dim) removes it",
    "keepdims": "the dimension always stays, with size 1; squeeze(dim) removes it",
    "out": "the result tensor is the first argument",
    "dtype": "convert the result, as with float() or long()",
    "device": "convert the result with cuda()",
    "min": "write clamp(low, high), or cmax(low) for one bound",
    "max": "write clamp(low, high), or cmin(high) for one bound",
}


class _Parameter(NamedTuple):
    name: str
    role: Role
    optional: bool


@cache
def _parameters(definition: Definition) -> tuple[_Parameter, ...]:
    optional, scope = definition.__kwdefaults__ or (), definition.__globals__
    roles = {name: scope[role] for name, role in definition.__annotations__.items() if name != "return"}
    return tuple(_Parameter(name, role.__metadata__[0], name in optional) for name, role in roles.items())


def _bind(
    parameters: Sequence[_Parameter], arguments: Arguments, named: dict[str, Any]
) -> list[tuple[_Parameter, Any]] | None:
    """Pairs arguments with parameters, or gives None. As in Lua, earlier optional parameters are filled first."""
    if not parameters:
        return None if arguments or named else []
    first, rest = parameters[0], parameters[1:]
    if first.name in named:
        named = dict(named)
        arguments = (named.pop(first.name), *arguments)
        first = first._replace(optional=False)
    if first.role is SIZES:
        return [(first, arguments)] if arguments and not named and SIZES.accepts(arguments) else None
    if arguments and first.role.accepts(arguments[0]) and (bound := _bind(rest, arguments[1:], named)) is not None:
        return [(first, arguments[0]), *bound]
    if not first.optional:
        return None
    return _bind(rest, arguments[1:] if arguments and arguments[0] is None else arguments, named)


class Method(Protocol[R]):
    """An operation that is bound to a tensor."""

    def __call__(self, *arguments: Argument, **named: Argument) -> R: ...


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
        def method(tensor: Layout, /, *arguments: Any, **named: Any) -> R:
            return self._run(self._as_method(tensor, arguments), (tensor, *arguments), named)

        update_wrapper(self, definition)
        self._name = method.__name__ = method.__qualname__ = definition.__name__
        self._method, self._receiver, self._results = method, receiver, results
        self._any_type, self._keeps_sizes = any_type, keeps_sizes
        self.column_major: tuple[int, ...] = ()
        self._definitions: list[Definition] = []
        self.overload(definition)

    def overload(self, definition: Definition) -> Definition:
        """Adds a definition for other arguments."""
        self._definitions.append(definition)
        self.__doc__ = self._method.__doc__ = self._documentation()
        return definition

    def _forms(self) -> list[str]:
        listed = [[f"[{p.name}]" if p.optional else p.name for p in _parameters(each)] for each in self._definitions]
        return [f"torch.{self._name}({', '.join(['[result]'] * self._results + names)})" for names in listed]

    def _documentation(self) -> str:
        """The definition's docstring, with the ways to call it, and the role of each argument that it leaves out."""
        summary, _, written = inspect.cleandoc(self._definitions[0].__doc__ or "").partition("\n\nArgs:\n")
        lines = {line.partition(":")[0].strip(): line for line in written.splitlines()}
        args = [lines.get(p.name, f"    {p.name}: {p.role.help}") for p in _parameters(self._definitions[0])]
        forms = [f"    {form}" for form in self._forms()]
        return "\n".join([summary, "", *forms, "", _AS_METHOD[self._receiver], "", "Args:", *args])

    def __call__(self, *arguments: Argument, **named: Argument) -> R:
        if self._receiver == "both" and arguments and not named and all(map(is_scalar, arguments)):
            return self._on_numbers(arguments)
        return self._run(self._as_function(arguments), arguments, named)

    def _on_numbers(self, numbers: Arguments) -> R:
        """As in torch.sqrt(2): each number stands for a tensor of one, unless a number is wanted there."""
        roles = [parameter.role for parameter in _parameters(self._definitions[0])] + [None] * len(numbers)
        dtype = next((n.dtype for n in numbers if hasattr(n, "dtype") and not is_number(n)), "float64")
        tensor = kind_of(dtype, "cpu").tensor
        arguments = tuple(n if role and role.accepts(n) else tensor(1).fill(n) for n, role in zip(numbers, roles))
        result: Any = self._run(iter([((), arguments)]), numbers, {})
        return cast(R, result._number())

    def __get__(self, tensor: object, owner: object = None) -> Method[R]:
        return self if tensor is None else MethodType(self._method, tensor)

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

    def _run(self, readings: Iterator[tuple[Arguments, Arguments]], given: Arguments, named: dict[str, Any]) -> R:
        if named:
            self._refuse_pytorch_keywords(named)
        for targets, arguments in readings:
            for definition in self._definitions:
                if (bound := _bind(_parameters(definition), arguments, named)) is not None:
                    try:
                        with np.errstate(all="ignore"):
                            result: R = self._compute(definition, bound, targets)
                    except (Error, np.linalg.LinAlgError) as error:
                        ours = error if isinstance(error, Error) else ArgumentError(str(error).lower())
                        ours.path.insert(0, f"torch.{self._name}")
                        raise ours from ours.__cause__
                    return result
        got = ", ".join([type(argument).__name__ for argument in given] + [f"{name}=" for name in named])
        message = f"expected {' or '.join(self._forms())}, got ({got})"
        if self._name in ("mul", "div", "pow", "fmod", "remainder"):
            message += f"; `value` is a number, and c{self._name} takes a tensor"
        raise ArgumentError(message)

    def _refuse_pytorch_keywords(self, named: dict[str, Any]) -> None:
        # Were dim= taken, code that means PyTorch's dimension would silently get the one before it.
        for name in ("dim", "axis"):
            if isinstance(axis := named.get(name), int):
                dim = axis + 1 if axis >= 0 else "x.dim()" if axis == -1 else f"x.dim() - {-axis - 1}"
                raise ArgumentError(
                    f"Torch7 counts dimensions from 1, and takes them by position: for PyTorch's {name}={axis}, "
                    f"write {dim} as the dim of {self._forms()[0]}"
                )
        for name in named.keys() & _KEYWORD_ADVICE.keys():
            raise ArgumentError(f"torch.{self._name} takes no {name}=: {_KEYWORD_ADVICE[name]}")

    def _compute(self, definition: Definition, bound: list[tuple[_Parameter, Any]], targets: Arguments) -> Any:
        leading = (value[0] if parameter.role is TENSORS else value for parameter, value in bound)
        source = next(map(usable, filter(is_tensor_like, leading)), None)
        for target in targets:
            usable(target)
        values = {parameter.name: parameter.role.convert(value, source) for parameter, value in bound}
        tracer = TRACER.get()
        made = definition(**values) if tracer is None else _traced(tracer, definition, values)
        if source is None:
            targets = targets or (default_kind().tensor(),)
        if not isinstance(made, tuple) and not getattr(made, "shape", ()):
            if targets:
                raise ArgumentError("gives a number here, so it takes no result tensor")
            return as_number(made)
        if self._keeps_sizes and example(prod(targets[0].shape or (0,))) == example(made.size):
            made = made.reshape(targets[0].shape)
        arrays = made if isinstance(made, tuple) else (made,)
        results = [self._target(array, given, source) for array, given in zip_longest(arrays, targets)]
        for number in self.column_major:
            _lay_out_by_columns(results[number], arrays[number].shape)
        stored = tuple(map(_store, arrays, results))
        return stored if isinstance(made, tuple) else stored[0]

    def _target(self, array: Array, given: Any, source: Layout | None) -> Layout:
        kind = kind_of(array.dtype, "cpu" if source is None else source.device)
        if given is None:
            return kind.tensor()
        target = usable(given)
        if target.kind is not kind and not self._any_type:
            raise TypeMismatchError(f"the result must be a {kind.tensor_name}, got a {target.kind.tensor_name}")
        if target is not given and (given.shape != array.shape or not target._storage.exported):
            raise ArgumentError("an array can take a result only if it is writable and has the right shape")
        return target


def _traced(tracer: Tracer, definition: Definition, values: dict[str, Any]) -> Any:
    """Records an operation. One that no export has is computed here and now, if its arguments never vary."""

    def each(convert: Callable[[Any], Any]) -> dict[str, Any]:
        return {name: list(map(convert, v)) if isinstance(v, list) else convert(v) for name, v in values.items()}

    def known(value: Any) -> Any:
        if (elements := tracer.known(value)) is None and value is not None:
            raise ExportError("cannot be recorded on values that depend on the input or on a parameter") from None
        return elements

    parts = [part for value in values.values() for part in (value if isinstance(value, list) else [value])]
    if not any(isinstance(part, Abstract) for part in parts):
        return definition(**values)
    try:
        return definition(**each(tracer.placeholder))
    except ExportError:
        return definition(**each(known))


def as_number(value: Any) -> Any:
    """A value without dimensions as Python's number. In a recording, one that can vary stays a value of the graph."""
    if isinstance(value, Abstract) and (tracer := TRACER.get()):
        varying: Any = value
        if (value := tracer.known(varying)) is None:
            return varying if varying.dtype.kind == "f" else varying.astype(np.float64)  # as in Lua, 3 / 2 is 1.5
    return value.item() if hasattr(value, "item") else value


def _lay_out_by_columns(target: Any, shape: Shape) -> None:
    if 0 not in shape and not target._is_recorded and (target.shape != shape or target.isContiguous()):
        target.set(target.resize(shape[::-1]).t())


def _store(array: Array, target: Layout) -> Layout:
    if target._is_recorded:
        return target.assign(array)
    if isinstance(array, Abstract):
        raise ExportError("writes to a tensor that is neither a field of the model nor made during the pass")
    return target.assign(to_device(array.astype(target.dtype, copy=False), target.device))


# The types of operations whose result depends on their arguments. Only type checkers use these.


class Elementwise(Protocol):
    @overload
    def __call__(self, *numbers: float) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *arguments: Argument, **named: Argument) -> Tensor: ...
    def __get__(self, tensor: object, owner: object = None) -> Method[Tensor]: ...
    def overload(self, definition: Definition) -> Definition: ...


class ReductionMethod(Protocol[R]):
    @overload
    def __call__(self, biased: bool = False) -> float: ...
    @overload
    def __call__(self, first: Argument, /, *arguments: Argument, **named: Argument) -> R: ...


class Reduction(Protocol[R]):
    @overload
    def __call__(self, x: TensorLike, biased: bool = False) -> float: ...
    @overload
    def __call__(self, first: TensorLike, second: Argument, /, *arguments: Argument, **named: Argument) -> R: ...
    def __get__(self, tensor: object, owner: object = None) -> ReductionMethod[R]: ...


def in_place(definition: Definition) -> Elementwise:
    """The method overwrites its tensor, which is also the source unless another is given."""
    return cast(Elementwise, Operation(definition, "both"))


def into(definition: Definition) -> Operation[Tensor]:
    """The method's tensor only takes the result."""
    return Operation(definition, "result")


def constructor(definition: Definition) -> Operation[Tensor]:
    """Has no source. The result is cast to the type of the tensor that takes it, or else to the default type."""
    return Operation(definition, "result", any_type=True)


def progression(definition: Definition) -> Operation[Tensor]:
    """As `constructor`, but a result tensor that has the right number of elements keeps its sizes."""
    return Operation(definition, "result", any_type=True, keeps_sizes=True)


def fresh(definition: Definition) -> Operation[Tensor]:
    """The method is the function: it gives a new tensor."""
    return Operation(definition, "source")


def comparison(definition: Definition) -> Operation[Tensor]:
    """As `fresh`, but a result tensor of any type may take the booleans."""
    return Operation(definition, "source", any_type=True)


def pair(definition: Definition) -> Operation[tuple[Tensor, Tensor]]:
    """As `fresh`, with two results, such as values and where they came from."""
    return Operation(definition, "source", results=2)


def triple(definition: Definition) -> Operation[tuple[Tensor, Tensor, Tensor]]:
    return Operation(definition, "source", results=3)


def by_columns(*results: int) -> Callable[[Operation[R]], Operation[R]]:
    """Marks the results that Torch7 leaves as LAPACK wrote them: the transpose of a contiguous matrix."""

    def mark(operation: Operation[R]) -> Operation[R]:
        operation.column_major = results
        return operation

    return mark


def scalar(definition: Definition) -> Operation[float]:
    """Gives a number."""
    return Operation(definition, "source", results=0)


def predicate(definition: Definition) -> Operation[bool]:
    return Operation(definition, "source", results=0)


def reduction(definition: Definition) -> Reduction[Tensor]:
    """As `fresh` along a dimension, and as `scalar` without one."""
    return cast("Reduction[Tensor]", fresh(definition))


def tensor_or_scalar(definition: Definition) -> Operation[TensorOrNumber]:
    """As `reduction`, where the types of the arguments do not show whether one is a dimension."""
    return Operation(definition, "source")


def extremum(definition: Definition) -> Reduction[tuple[Tensor, Tensor]]:
    """As `pair` along a dimension, and as `scalar` without one."""
    return cast("Reduction[tuple[Tensor, Tensor]]", pair(definition))
