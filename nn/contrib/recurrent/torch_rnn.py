"""Justin Johnson's torch-rnn. Its sequences are batch x time x features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from nn import ops, torch
from nn.contrib.recurrent.char_rnn import decoded, encoded, sampled
from nn.contrib.recurrent.sequences import StackedLayer
from nn.contrib.recurrent.state import ExplicitState
from nn.core import Layer, Module, register
from nn.core.conventions import expect_rank
from nn.core.nested import InputShape, entries
from nn.criteria.base import Loss, floating, of_any_type
from nn.errors import ArgumentError, ShapeError
from nn.modules.containers import Sequential
from nn.modules.simple import Dropout, Linear, LookupTable, View
from nn.modules.transfer import LogSoftMax
from nn.modules.windowed import BatchNormalization
from nn.ops import Array
from nn.ops.dispatch import RECORDER
from nn.torch import Tensor

M = TypeVar("M", bound="LanguageModel")


class _Recurring(StackedLayer):
    """With `remember_states`, a sequence carries on from the last one until `resetStates`."""

    remember_states: bool | None = None

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__(input_dim, hidden_dim)
        self.input_dim, self.hidden_dim, self.remember_states = input_dim, hidden_dim, False

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "weight" in fields and "hidden_dim" in fields

    def batch_first(self) -> bool:
        return True

    def remembers(self) -> bool:
        return bool(self.remember_states)

    def __str__(self) -> str:
        return "{}({} -> {})".format(self.typename(), *self.sizes())


@register
class LSTM(_Recurring):
    """An LSTM over a whole sequence: c' = f c + i g and h' = o tanh(c'), with the gates in the order i, f, o, g.

    The first state is zero, unless the input is {h0, x} or {c0, h0, x}, or `remember_states` is set. The weight is the
    input's rows on top of the state's.

    Shape: batch x time x input_dim -> batch x time x hidden_dim.

    Args:
        input_dim, hidden_dim: The numbers of features in and out.
    """

    recurrence, gate_count = "lstm_ifog", 4
    starts, kept_fields = ("h0", "c0"), ("cell",)


@register
class VanillaRNN(_Recurring):
    """h' = tanh(x Wx + h Wh + bias), over a whole sequence.

    The first state is zero, unless the input is {h0, x} or `remember_states` is set. The weight is the input's rows on
    top of the state's.

    Shape: batch x time x input_dim -> batch x time x hidden_dim.

    Args:
        input_dim, hidden_dim: The numbers of features in and out.
    """

    recurrence, gate_count = "tanh", 1


def _fit_views(input: Any, rank: int, folding: Iterable[View], unfolding: Iterable[View]) -> None:
    """Sizes the Views that fold time into the batch, and those that unfold it, for this input."""
    expect_rank(Layer.untyped(input), rank)
    batch, time = input.shape[:2]
    for views, sizes in (folding, (batch * time, -1)), (unfolding, (batch, time, -1)):
        for view in views:
            if RECORDER.get() is None:
                view.resetSize(*sizes)
            else:  # its LongStorage cannot hold symbols
                vars(view)["arrange"] = lambda x, sizes=sizes: x.contiguous().view(sizes)


def _view_pair() -> tuple[View, View]:
    return View(1, 1, -1).setNumInputDims(3), View(1, -1).setNumInputDims(2)


@register
class TemporalAdapter(Module):
    """Applies a module at every step of batch x time x features. As in Lua, it hides its parameters and mode.

    Shape: batch x time x features -> batch x time x outputs.

    Args:
        module: A module from rows x features to rows x outputs.
    """

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.view_in, self.view_out = _view_pair()
        self.net = Sequential().add(self.view_in).add(module).add(self.view_out)

    def expected_input(self, following: InputShape = None) -> InputShape:
        step = super().expected_input(following)
        return ("batch", "time", *step[1:]) if isinstance(step, tuple) and "time" not in step else step

    def updateOutput(self, input: Any) -> Any:
        _fit_views(input, 3, [self.view_in], [self.view_out])
        self.output = self.net.updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.net.updateGradInput(input, gradOutput)
        return self.gradInput


@register
class LanguageModel(Module):
    """An embedding, recurrent layers that remember their state, and a Linear.

    Shape: batch x time tokens -> batch x time x vocabulary scores of each next token.

    Args:
        idx_to_token: The vocabulary, by 1-based index.
        model_type: "lstm" or "rnn".
        wordvec_size: The length of a token's embedding.
        rnn_size: The features of each recurrent layer.
        num_layers: How many recurrent layers there are.
        dropout: The probability of dropout after each.
        batchnorm: 1 for a batch norm after each.
    """

    def __init__(
        self,
        *,
        idx_to_token: Any,
        model_type: str,
        wordvec_size: int,
        rnn_size: int,
        num_layers: int,
        dropout: float = 0,
        batchnorm: int = 0,
    ) -> None:
        super().__init__()
        if model_type not in ("lstm", "rnn"):
            raise ArgumentError(f'LanguageModel: model_type is "lstm" or "rnn", got {model_type!r}')
        self.idx_to_token, self.token_to_idx = idx_to_token, {token: idx for idx, token in entries(idx_to_token)}
        self.vocab_size, self.wordvec_dim, self.rnn_size = len(idx_to_token), wordvec_size, rnn_size
        self.model_type, self.num_layers, self.dropout, self.batchnorm = model_type, num_layers, dropout, int(batchnorm)
        self.net = Sequential().add(LookupTable(self.vocab_size, wordvec_size))
        self.rnns: list[_Recurring] = []
        self.bn_view_in: list[View] = []
        self.bn_view_out: list[View] = []
        for layer in range(num_layers):
            self.rnns.append(
                (LSTM if model_type == "lstm" else VanillaRNN)(rnn_size if layer else wordvec_size, rnn_size)
            )
            self.rnns[-1].remember_states = True
            self.net.add(self.rnns[-1])
            if batchnorm == 1:
                view_in, view_out = _view_pair()
                self.bn_view_in.append(view_in)
                self.bn_view_out.append(view_out)
                self.net.add(view_in).add(BatchNormalization(rnn_size)).add(view_out)
            if dropout > 0:
                self.net.add(Dropout(dropout))
        self.view1, self.view2 = _view_pair()
        self.net.add(self.view1).add(Linear(rnn_size, self.vocab_size)).add(self.view2)

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        """neuraltalk2 and densecap have other classes of this name."""
        return all(name in fields for name in ("net", "rnns", "view1", "view2"))

    def children(self) -> list[tuple[Any, Any]]:
        return [("net", self.net)]

    def updateOutput(self, input: Any) -> Any:
        folding, unfolding = (getattr(self, name, []) for name in ("bn_view_in", "bn_view_out"))
        _fit_views(input, 2, [self.view1, *folding], [self.view2, *unfolding])
        self.output = self.net.updateOutput(input)
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = self.net.updateGradInput(input, gradOutput)
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self.net.accGradParameters(input, gradOutput, scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.net.accUpdateGradParameters(input, gradOutput, lr)

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.net.parameters()

    def _evident_type(self) -> str:
        return self.net.type()

    def training(self: M) -> M:
        self.net.training()
        return super().training()

    def evaluate(self: M) -> M:
        self.net.evaluate()
        return super().evaluate()

    def clearState(self: M) -> M:
        self.net.clearState()
        return super().clearState()

    def resetStates(self) -> None:
        for rnn in self.rnns:
            rnn.resetStates()

    def encode_string(self, s: str) -> Tensor:
        return torch.LongTensor(encoded(s, self.token_to_idx))

    def decode_string(self, encoded: Any) -> str:
        return decoded(torch.as_tensor(encoded).array.reshape(-1).tolist(), self.token_to_idx)

    def sample(self, length: int = 100, start_text: str = "", temperature: float = 1, sample: int = 1) -> str:
        """`start_text`, continued to `length` tokens in evaluate mode. It resets the state.

        Each token is drawn at `temperature`, or is the likeliest if that or `sample` is 0.
        """
        self.resetStates()
        stepper = ExplicitState(self)
        state = stepper.initial_state(np.ones((1, 1), np.int64))

        def feed(indices: list[int]) -> Array:
            scores, state[:] = stepper.predict([np.array([indices]), state])
            return scores[0, -1]

        return sampled(feed, self.token_to_idx, length, start_text, temperature if sample else 0)


@register
class TemporalCrossEntropyCriterion(Loss):
    """The sum over all steps of -log(softmax(scores)[label]), where the label 0 means none.

    The sum is divided by the batch size if `batch_average` is set, as it is at first, and by the length if
    `time_average` is.

    Shape: scores of batch x time x classes, labels of batch x time -> a number.
    """

    def __init__(self) -> None:
        super().__init__()
        self.batch_average, self.time_average = True, False
        view_in, view_out = _view_pair()  # the rest is for Lua
        self.lsm = Sequential().add(view_in).add(LogSoftMax()).add(view_out)
        self.grad_logprobs, self.losses = Tensor(), Tensor()

    def read(self, input: Any, target: Any) -> tuple[Array, Array]:
        """The log-probabilities, and the weight of each in the loss."""
        x = floating(input)
        expect_rank(x, 3)
        labels = ops.unsqueeze(of_any_type(target, x, "int64"), -1)
        if not ops.same_shape(labels.shape[:-1], x.shape[:2]):
            raise ShapeError(f"expected a target of {ops.describe(x.shape[:2])}, got {ops.describe(labels.shape[:-1])}")
        ops.zero_based(ops.where(ops.equal(labels, 0), 1, labels), x.shape[2], "label")
        chosen = ops.equal(labels - 1, ops.arange(x.shape[2], "int64", ops.device_of(x)))
        divisor = (x.shape[0] if self.batch_average else 1) * (x.shape[1] if self.time_average else 1)
        return ops.log_softmax(x, 2), ops.cast(chosen, x.dtype) / divisor

    def compute(self, x: Array, y: Array) -> Array:
        return -ops.reduce_sum(ops.where(y > 0, x * y, 0))

    def gradient(self, x: Array, y: Array) -> Array:
        return ops.exp(x) * ops.reduce_sum(y, 2, keepdims=True) - y
