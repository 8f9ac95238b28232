"""Recurrences over a whole sequence, as one op, so that time stays a symbol in a recording.

Sequences are time x batch x features. A state is a tuple of batch x hidden arrays: (h,), or (h, c) for an LSTM.
With a = x weight_ih^T + bias_ih and b = h weight_hh^T + bias_hh, each cut into one block for each gate:

    "tanh", "relu"     h' = f(a + b)
    "lstm"             gates i, f, g, o:  c' = f c + i g,  h' = o tanh(c')
    "gru"              gates r, z, n:  n = tanh(a_n + r b_n),  h' = (1 - z) n + z h
    "gru_reset_first"  the same, but n = tanh(a_n + (r h) weight_hn^T + bias_hn)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from nn.ops import cuda
from nn.ops.activation import sigmoid
from nn.ops.backend import Array, namespace
from nn.ops.dispatch import RECORDER, Spec, composite, op
from nn.ops.elementwise import cast
from nn.ops.linalg import linear
from nn.ops.shape import concat, full_like, narrow, unsqueeze

State = tuple[Array, ...]


class Weights(NamedTuple):
    """The parameters of one recurrence, or their gradients. The matrices have a block of rows for each gate."""

    weight_ih: Array
    weight_hh: Array
    bias_ih: Array
    bias_hh: Array | None = None


# A cell takes (a, state, weights) to the next state, and to a function that takes (state, h', *that state's gradient)
# to the gradients of a, of b, of the previous state and of weight_hh. It takes the state and h' anew, as Torch7 reads
# them from tensors that a later layer may have changed.
Pullback = Callable[..., tuple[Array, Array, State, Array]]


def _blocks(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x[..., gate * size : (gate + 1) * size] for gate in range(count)]


def _plain(a: Array, state: State, w: Weights, *, rectified: bool) -> tuple[State, Pullback]:
    (h,), xp = state, namespace(a)
    total = a + linear(h, w.weight_hh, w.bias_hh)
    new = xp.maximum(total, 0) if rectified else xp.tanh(total)

    def pullback(state: State, new: Array, grad: Array) -> Any:
        grad = grad * (new > 0 if rectified else 1 - new * new)
        return grad, grad, (grad @ w.weight_hh,), grad.T @ state[0]

    return (new,), pullback


def _lstm(a: Array, state: State, w: Weights, *, order: str) -> tuple[State, Pullback]:
    (h, c), xp = state, namespace(a)
    sums = a + linear(h, w.weight_hh, w.bias_hh)
    gates = dict(zip(order, _blocks(sigmoid(sums), 4)))
    i, f, g, o = gates["i"], gates["f"], xp.tanh(_blocks(sums, 4)[order.index("g")]), gates["o"]
    cell = f * c + i * g
    squashed = xp.tanh(cell)

    def pullback(state: State, _: Array, grad_h: Array, grad_c: Array) -> Any:
        h, c = state
        grad_c = grad_c + grad_h * o * (1 - squashed * squashed)
        parts = {
            "i": grad_c * g * i * (1 - i),
            "f": grad_c * c * f * (1 - f),
            "g": grad_c * i * (1 - g * g),
            "o": grad_h * squashed * o * (1 - o),
        }
        grad = xp.concatenate([parts[gate] for gate in order], 1)
        return grad, grad, (grad @ w.weight_hh, grad_c * f), grad.T @ h

    return (o * squashed, cell), pullback


def _gru(a: Array, state: State, w: Weights, *, reset_first: bool) -> tuple[State, Pullback]:
    (h,), xp = state, namespace(a)
    split = 2 * h.shape[1]
    gate_weight, new_weight = w.weight_hh[:split], w.weight_hh[split:]
    gate_bias, new_bias = (None, None) if w.bias_hh is None else (w.bias_hh[:split], w.bias_hh[split:])
    r, z = _blocks(sigmoid(a[:, :split] + linear(h, gate_weight, gate_bias)), 2)
    b = linear(r * h if reset_first else h, new_weight, new_bias)
    n = xp.tanh(a[:, split:] + (b if reset_first else r * b))

    def pullback(state: State, _: Array, grad: Array) -> Any:
        (h,) = state
        seen = r * h if reset_first else h
        grad_n = grad * (1 - z) * (1 - n * n)
        grad_b = grad_n if reset_first else grad_n * r
        grad_seen = grad_b @ new_weight
        grad_r, grad_h = (grad_seen * h, grad_seen * r) if reset_first else (grad_n * b, grad_seen)
        gates = xp.concatenate([grad_r * r * (1 - r), grad * (h - n) * z * (1 - z)], 1)
        return (
            xp.concatenate([gates, grad_n], 1),
            xp.concatenate([gates, grad_b], 1),
            (grad_h + grad * z + gates @ gate_weight,),
            xp.concatenate([gates.T @ h, grad_b.T @ seen]),
        )

    return ((1 - z) * n + z * h,), pullback


_LSTM_GATES = {"lstm": "ifgo", "lstm_ifog": "ifog"}  # the second is torch-rnn's order, which `scan` is never given
_CELLS: dict[str, Callable[[Array, State, Weights], tuple[State, Pullback]]] = {
    "tanh": partial(_plain, rectified=False),
    "relu": partial(_plain, rectified=True),
    **{cell: partial(_lstm, order=order) for cell, order in _LSTM_GATES.items()},
    "gru": partial(_gru, reset_first=False),
    "gru_reset_first": partial(_gru, reset_first=True),
}


def _drive(x: Array, weight: Array, bias: Array) -> Array:
    return linear(x.reshape(-1, x.shape[2]), weight, bias).reshape(*x.shape[:2], -1)


def _steps(cell: str, x: Array, state: State, w: Weights, blank: Array | None) -> Iterator[tuple[State, Pullback]]:
    drive = _drive(x, w.weight_ih, w.bias_ih)
    for time in range(x.shape[0]):
        state, pullback = _CELLS[cell](drive[time], state, w)
        state = _cleared(state, blank, time)
        yield state, pullback


def _cleared(state: State, blank: Array | None, time: int) -> State:
    return state if blank is None else tuple(part * ~blank[time] for part in state)


def _history(cell: str, x: Array, state: State, w: Weights, blank: Array | None) -> State:
    if cell in _LSTM_GATES and (fused := cuda.lstm(x, state, w, _LSTM_GATES[cell], blank)):
        return fused
    history = tuple(namespace(x).empty((x.shape[0], *part.shape), x.dtype) for part in state)
    for time, (parts, _) in enumerate(_steps(cell, x, state, w, blank)):
        for steps, part in zip(history, parts):
            steps[time] = part
    return history


def _scanned(x: Array, state: State, weight_hh: Array, **_: Any) -> list[Spec]:
    last = (x.shape[1], weight_hh.shape[1])
    return [Spec((x.shape[0], *last)), *[Spec(last)] * len(state)]


@op(_scanned)
def scan(
    cell: str, x: Array, state: State, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array | None
) -> State:
    """(h at every step, *the last state)."""
    history = _history(cell, x, state, Weights(weight_ih, weight_hh, bias_ih, bias_hh), None)
    return history[0], *[part[-1] for part in history]


@op(_scanned)
def scan_peephole(
    x: Array, state: State, weight_ih: Array, weight_hh: Array, bias_ih: Array, peepholes: Array
) -> State:
    """`scan` of an LSTM whose gates i, f and o also add a block of `peepholes` times c; for o, the new c."""
    if fused := cuda.lstm(x, state, Weights(weight_ih, weight_hh, bias_ih), "ifgo", peepholes=peepholes):
        return fused[0], fused[0][-1], fused[1][-1]
    (h, c), (to_i, to_f, to_o), xp = state, _blocks(peepholes, 3), namespace(x)
    outputs = []
    for drive in _drive(x, weight_ih, bias_ih):
        i, f, g, o = _blocks(drive + linear(h, weight_hh), 4)
        c = sigmoid(f + to_f * c) * c + sigmoid(i + to_i * c) * xp.tanh(g)
        h = sigmoid(o + to_o * c) * xp.tanh(c)
        outputs.append(h)
    return xp.stack(outputs), h, c


def recur(
    cell: str, x: Array, state: State, w: Weights, blank: Array | None = None, peepholes: Array | None = None
) -> State:
    """Each part of the state at every step. While a model is recorded, c holds the last step alone.

    `blank` is time x batch x 1, and true where `x` is all zeros and the state is to become zero as well.
    `peepholes` are only for a recording.
    """
    if RECORDER.get() is None:
        assert peepholes is None
        return _history(cell, x, state, w, blank)
    if cell == "lstm_ifog":
        cell, w = "lstm", Weights(*[None if part is None else _swap_last_gates(part) for part in w])
    if blank is None:
        output, _, *rest = _scan(cell, x, state, w, peepholes)
    else:
        output, _, *rest = masked_scan(cell, x, state, blank, *w, peepholes)
    return output, *[unsqueeze(part, 0) for part in rest]


def _scan(cell: str, x: Array, state: State, w: Weights, peepholes: Array | None) -> State:
    return scan(cell, x, state, *w) if peepholes is None else scan_peephole(x, state, *w[:3], peepholes)


@composite
def masked_scan(
    cell: str,
    x: Array,
    state: State,
    blank: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array,
    bias_hh: Array | None,
    peepholes: Array | None,
) -> State:
    """A scan whose state is cleared where `blank` says, as in `recur`."""
    closing = _with_closing_input(cell, Weights(weight_ih, weight_hh, bias_ih, bias_hh))
    return _scan(cell, concat([x, cast(blank, x.dtype)], 2), state, closing, peepholes)


def _swap_last_gates(x: Array) -> Array:
    size = x.shape[0] // 4
    return concat([narrow(x, 0, 0, 2 * size), narrow(x, 0, 3 * size, size), narrow(x, 0, 2 * size, size)], 0)


_SHUT = -1e4  # the sigmoid of this is 0 in every type


def _with_closing_input(cell: str, w: Weights) -> Weights:
    """Weights for one more input which, when it is 1, shuts every gate: other frameworks' layers have no mask."""
    assert cell in ("lstm", "gru_reset_first") and w.bias_hh is None
    size = w.weight_hh.shape[1]
    column = full_like(w.bias_ih, _SHUT)
    if cell != "lstm":  # with z = 0 the state becomes n, which is 0 once its bias is cancelled
        column = concat([narrow(column, 0, 0, 2 * size), -narrow(w.bias_ih, 0, 2 * size, size)], 0)
    return w._replace(weight_ih=concat([w.weight_ih, unsqueeze(column, 1)], 1))


class Current(NamedTuple):
    """A recurrence's input, first state and output after any later change to them, as Torch7's backward reads them."""

    x: Array
    state: State
    output: Array | None = None


def recur_gradients(
    cell: str,
    x: Array,
    state: State,
    w: Weights,
    grad: Array,
    grad_last: State,
    now: Current,
    blank: Array | None = None,
) -> tuple[Array, State, Weights]:
    """The gradients of `x`, the first state and the weights, from those of h at every step and of the last state."""
    xp = namespace(x)
    after, pullbacks = zip(*_steps(cell, x, state, w, blank))
    states = [now.state, *(after if now.output is None else [(h, *parts[1:]) for h, parts in zip(now.output, after)])]
    carried, grad_weight_hh, grad_bias_hh, grad_drive = grad_last, xp.zeros_like(w.weight_hh), 0, []
    for time in reversed(range(x.shape[0])):
        arriving = _cleared((carried[0] + grad[time], *carried[1:]), blank, time)
        grad_a, grad_b, carried, grad_weight = pullbacks[time](states[time], states[time + 1][0], *arriving)
        grad_weight_hh += grad_weight
        grad_bias_hh = grad_bias_hh + grad_b.sum(axis=0)
        grad_drive.append(grad_a)
    rows = xp.concatenate(grad_drive[::-1])
    weights = Weights(rows.T @ now.x.reshape(-1, x.shape[2]), grad_weight_hh, rows.sum(axis=0), grad_bias_hh)
    return (rows @ w.weight_ih).reshape(x.shape), carried, weights
