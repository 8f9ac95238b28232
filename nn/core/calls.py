"""What happens around every call of the Module and Criterion protocol, in a user's subclass too.

Arrays become tensors, floating-point warnings are off as they are in C, and an error gains the path to its layer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NamedTuple

from nn.core.nested import as_tensors, summary, tensors
from nn.errors import ArgumentError, DeviceError, Error, ExportError, RangeError, TypeMismatchError
from nn.ops.backend import gpu_error
from nn.ops.dispatch import RECORDER
from nn.ops.threads import numpy_settings, within_thread_count
from nn.torch import Tensor

Observer = Callable[[Any, Any, Callable[[], Any]], Any]
"""Gets each module that is about to run forward, its input, and a function that runs it. Returns the output."""

_METHODS = (
    "forward",
    "backward",
    "backwardUpdate",
    "updateOutput",
    "updateGradInput",
    "accGradParameters",
    "accUpdateGradParameters",
)

UNFORESEEN = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)
"""The errors that become an `nn.Error` with a path. Any other, such as a user's own class, passes as it is."""
_COUNTERPARTS = {ValueError: ArgumentError, TypeError: TypeMismatchError, IndexError: RangeError}


class Run(NamedTuple):
    """The settings of the outermost call, and the module that the observer saw last."""

    observer: Observer | None = None
    casts_input: bool = False
    observed: Any = None


RUN: ContextVar[Run | None] = ContextVar("run", default=None)


@contextmanager
def running(observer: Observer | None = None, *, casts_input: bool = False) -> Iterator[None]:
    """Runs modules under an observer, or with floating-point input cast to the type that each layer wants."""
    token = RUN.set(Run(observer, casts_input))
    try:
        with numpy_settings(), within_thread_count():
            yield
    except RecursionError:
        raise Error("modules or tables are nested too deeply to run, or contain themselves") from None
    finally:
        RUN.reset(token)


def guard_protocol(cls: type) -> None:
    for name in _METHODS:
        method = vars(cls).get(name)
        if callable(method) and not hasattr(method, "guarded"):
            setattr(cls, name, _guarded(method, observable=name == "updateOutput"))


def _guarded(method: Callable[..., Any], *, observable: bool) -> Callable[..., Any]:
    current = RUN.get

    @wraps(method)
    def call(self: Any, input: Any = None, *rest: Any, **named: Any) -> Any:
        run = current()
        if run is None:
            with running():
                return call(self, input, *rest, **named)
        try:
            if not isinstance(input, Tensor):
                input = as_tensors(input)
            if rest or named:
                rest, named = tuple(map(as_tensors, rest)), as_tensors(named)
            if observable and run.observer and run.observed is not self:
                return _observed(run, self, input, partial(method, self, input, *rest, **named))
            return method(self, input, *rest, **named)
        except Error as error:
            if not error.path:
                error.message += f" (input {summary(input)})"
            raise self.locate(error) from error.__cause__
        except RecursionError:  # for `running`, which has room on the stack
            raise
        except UNFORESEEN as error:
            raise translated(error, self, input, *rest) from error

    call.guarded = True  # type: ignore[attr-defined]
    return call


def _observed(run: Run, module: Any, input: Any, method: Callable[[], Any]) -> Any:
    assert run.observer
    token = RUN.set(run._replace(observed=module))  # so that `super().updateOutput` is not seen again
    try:
        return run.observer(module, input, method)
    finally:
        RUN.reset(token)


def translated(error: Exception, component: Any, input: Any, *others: Any) -> Any:
    """An error that no check foresaw, as from a damaged field, in a form that says where it arose."""
    message = f"{type(error).__name__}: {error}"
    fields = [value for name, value in vars(component).items() if name not in component.transient_fields()]
    devices = {value.device for value in [*tensors([input, *others]), *fields] if isinstance(value, Tensor)}
    ours: Error | None = gpu_error(error)
    if ours is None:
        if isinstance(error, MemoryError):
            ours = Error(f"out of memory. {message}")
        elif RECORDER.get() is not None:
            ours = ExportError(f"cannot be recorded. {message}")
        elif len(devices) > 1:
            ours = DeviceError(f"some of its tensors are on the GPU and some are not; move them with cuda(). {message}")
        else:
            ours = next((kind for base, kind in _COUNTERPARTS.items() if isinstance(error, base)), Error)(message)
    ours.message += f" (input {summary(input)})"
    return component.locate(ours)
