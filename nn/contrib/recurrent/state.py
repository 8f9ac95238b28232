"""The state that recurrent layers carry from call to call, and a way to hold it outside them."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from nn.core import Container, Module
from nn.core.buffers import stored
from nn.core.calls import running
from nn.core.copies import borrowed_copy
from nn.core.module import named_modules
from nn.core.nested import as_tensors, is_table, map_tensors, mapped, sequence, summary
from nn.core.recording import set_inference_mode
from nn.errors import ArgumentError, ShapeError, UnsupportedError
from nn.torch import Tensor

R = TypeVar("R", bound="Remembering")

UNSET = cast("Tensor | None", None)
"""The default of a field in which a user may put a state."""

_REMEMBER = ("both", "eval", "train", "neither")


class _Exchange(NamedTuple):
    """One run of an `ExplicitState`: the state given for each layer, and the one that each would have taken."""

    given: Mapping[Stateful, list[Any]]
    own: dict[Stateful, list[Any] | None]


_EXCHANGE: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)


def copied(value: Any) -> Any:
    """New tensors for the tensors and arrays in a table."""
    return mapped(lambda leaf: stored(None, leaf.array if isinstance(leaf, Tensor) else leaf), value)


class Stateful(Module):
    """A layer whose state is a list of tensors or arrays: [h], or [h, c] for an LSTM."""

    def last_state(self) -> list[Any]:
        """The state in which the last forward pass ended."""
        raise NotImplementedError

    def given_state(self, own: list[Any] | None) -> list[Any] | None:
        """The state that an `ExplicitState` puts in the place of `own`, if any. It does so once in each run."""
        exchange = _EXCHANGE.get()
        if exchange is None or self in exchange.own:
            return None
        exchange.own[self] = own and copied(own)
        given = exchange.given.get(self)
        if given is not None and own is not None and len(given) != len(own):
            raise ShapeError(f"expected a state like {summary(own)}, got {summary(given)}")
        return given


class Remembering(Module):
    """rnn's rule for whether a sequence carries on from the last one. A change of mode forgets."""

    _remember = "neither"

    def remember(self: R, remember: str | None = "both") -> R:
        """Carries the state on in "train" mode, in "eval" mode, in "both" or in "neither"."""
        if remember is not None and remember not in _REMEMBER:
            raise ArgumentError(f"{self.label()}: remember takes one of {_REMEMBER}, got {summary(remember)}")
        self._remember = remember or "both"
        return self

    def hasMemory(self) -> bool:
        return self._remember in ("both", "eval" if self.train is False else "train")

    def training(self: R) -> R:
        if self.train is False:
            self.forget()
        return super().training()

    def evaluate(self: R) -> R:
        if self.train is not False:
            self.forget()
        return super().evaluate()

    def prepare_inference(self) -> None:
        super().prepare_inference()
        if not self.hasMemory():
            self.forget()
        self.remember("both" if self.hasMemory() else "neither").train = False


class ExplicitState(Container):
    """Takes [input, state] to [output, state], so that the caller holds the state of a model's recurrent layers.

    The state is a list with an entry for each such layer, in the model's order. `initial_state` gives the first.

    Shape: {input, state} -> {output, state}.

    Args:
        model: Any module with recurrent layers inside.
    """

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.add(model)

    def layers(self) -> list[Stateful]:
        return [module for _, module in named_modules(self.modules[0]) if isinstance(module, Stateful)]

    def _run(self, input: Any, exchange: _Exchange) -> list[Any]:
        token = _EXCHANGE.set(exchange)
        try:
            output = self.modules[0].updateOutput(input)
        finally:
            _EXCHANGE.reset(token)
        state = [layer.last_state() if layer in exchange.own else [] for layer in self.layers()]
        return [output, copied(state)]

    def initial_state(self, input: Any) -> list[Any]:
        """As new arrays, the state that the model's own next forward pass on `input` would start from."""
        copy, exchange = borrowed_copy(self), _Exchange({}, {})
        set_inference_mode(copy, ())
        with running(casts_input=True):
            _, last = copy._run(map_tensors(Tensor.clone, as_tensors(input)), exchange)
        zeros = map_tensors(Tensor.zero, last)
        state = [exchange.own.get(layer) or blank for layer, blank in zip(copy.layers(), zeros)]
        return list(map_tensors(lambda tensor: tensor.array.copy(), state))

    def updateOutput(self, input: Any) -> Any:
        layers = self.layers()
        x, state = sequence(input, 2)[:2]
        if not is_table(state) or len(state) != len(layers):
            raise ShapeError(f"expected a state with an entry for each of {len(layers)} layers, got {summary(state)}")
        self.output = self._run(x, _Exchange(dict(zip(layers, map(sequence, state))), {}))
        return self.output

    def updateGradInput(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError("has no backward pass: train the model inside it")

    accGradParameters = updateGradInput

    def __str__(self) -> str:
        return f"ExplicitState @ {self.modules[0]}"
