"""Runs a user's PyTorch module, and sees every function that it calls on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from nn.core.nested import leaves
from nn.io.extras import required
from nn.testing.compare import host_array


class Operation(NamedTuple):
    """One call of a function of PyTorch's, such as `conv2d` or `add`."""

    module: str
    """The name of the innermost submodule that is running."""
    function: str
    tensors: list[Any]
    run: Callable[[], Any]

    @property
    def name(self) -> str:
        return self.module or self.function


@contextmanager
def intercepting(module: Any, intercept: Callable[[Operation], Any]) -> Iterator[None]:
    """Hands each operation to `intercept`, which runs it and returns its result. Hooks alone would miss `F.relu`."""
    torch, running = required("torch", "Running a PyTorch module"), [""]

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name, run = getattr(function, "__name__", "").strip("_"), partial(function, *args, **kwargs or {})
            return intercept(Operation(running[-1], name, torch_tensors([args, kwargs]), run))

    def enter(name: str, *_: Any) -> None:
        running.append(name)

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as hooks:
        for name, child in module.named_modules():
            if not isinstance(child, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(child.register_forward_pre_hook(partial(enter, name)))
                hooks.enter_context(child.register_forward_hook(leave))
        with Mode():
            yield


def torch_tensors(value: Any) -> list[Any]:
    """The PyTorch tensors in nested tuples, lists and dicts."""
    return [leaf for leaf in leaves(value) if hasattr(leaf, "requires_grad_")]


def as_array(tensor: Any) -> Any:
    """A copy of a PyTorch tensor, which a later layer that works in place cannot change."""
    return tensor.detach().cpu().numpy().copy()


def arguments_for(module: Any, input: Any) -> list[Any]:
    """One PyTorch tensor for each in `input`, on the module's device, and in its type unless it holds integers."""
    torch = required("torch", "Running a PyTorch module")
    like = next((x for x in [*module.parameters(), *module.buffers()] if x.is_floating_point()), None)
    arguments = [torch.tensor(host_array(leaf)) for leaf in leaves(input)]
    if like is None:
        return arguments
    return [x.to(like) if x.is_floating_point() else x.to(like.device) for x in arguments]
