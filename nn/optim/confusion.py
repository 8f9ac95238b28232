"""`optim.ConfusionMatrix`."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, log10
from typing import Any

import numpy as np

from nn.core.conventions import lua_text
from nn.core.objects import TorchObject, register
from nn.errors import ArgumentError, RangeError, ShapeError
from nn.ops.backend import Array, to_device
from nn.ops.sizes import describe
from nn.torch import FloatTensor, LongTensor, Tensor, as_tensor
from nn.torch.layout import TensorLike
from nn.torch.types import is_number


@register("optim.ConfusionMatrix")
class ConfusionMatrix(TorchObject):
    """Counts predictions in `mat`, which has a row for each true class and a column for each predicted one.

    Classes count from 1, and a sample whose target is less is left out. Printing it calls `updateValids`.

    Args:
        nclasses: The number of classes, or a list of their names.
        classes: Their names.
    """

    averageUnionValid: float | None = None

    def __init__(self, nclasses: int | Sequence[Any], classes: Sequence[Any] | None = None) -> None:
        if isinstance(nclasses, Sequence):
            classes = nclasses
            nclasses = len(classes)
        if nclasses < 1:
            raise ArgumentError(f"a confusion matrix needs at least one class, got {nclasses}")
        self.nclasses, self.classes = nclasses, list(classes or ())
        self.mat: Tensor = LongTensor(nclasses, nclasses)
        self.valids, self.unionvalids = FloatTensor(nclasses), FloatTensor(nclasses)
        self.totalValid = self.averageValid = 0.0
        # Only Lua uses these.
        self._target, self._prediction, self._max = FloatTensor(), FloatTensor(), FloatTensor()
        self._pred_idx, self._targ_idx = LongTensor(), LongTensor()

    def add(self, prediction: float | TensorLike, target: float | TensorLike) -> None:
        """Counts one sample.

        Args:
            prediction, target: Each is a class, or a vector of scores, of which the highest counts.
        """
        self._count(_class_of("prediction", prediction), _class_of("target", target))

    def batchAdd(self, predictions: TensorLike, targets: TensorLike) -> None:
        """Counts a batch.

        Args:
            predictions, targets: Each is a vector or a column of classes, or a matrix with a row of scores a sample.
        """
        self._count(_classes_of("predictions", predictions), _classes_of("targets", targets))

    def _count(self, predicted: Array, true: Array) -> None:
        if len(predicted) != len(true):
            raise ShapeError(f"there are {len(predicted)} predictions for {len(true)} targets")
        pairs = np.stack([true, predicted])[:, true >= 1]
        outside = pairs[~((pairs >= 1) & (pairs <= self.nclasses))]
        if outside.size:
            raise RangeError(f"classes count from 1 to {self.nclasses}, got {outside[0]:g}")
        np.add.at(self.mat.writable(), tuple(pairs.astype(np.intp) - 1), 1)

    def zero(self) -> None:
        """Forgets what was counted."""
        for tensor in self.mat, self.valids, self.unionvalids:
            tensor.zero()
        self.totalValid = self.averageValid = 0

    @np.errstate(all="ignore")
    def updateValids(self) -> None:
        """Computes the accuracies, from 0 to 1. A class without samples has NaN, and is left out of the averages.

        `totalValid` is over all samples. `valids` has each class's recall, and `unionvalids` its intersection over
        union; `averageValid` and `averageUnionValid` are their means.
        """
        counts = self.mat.array
        right, samples = counts.diagonal(), counts.sum(1)
        self.valids.copy(right / samples)
        self.unionvalids.copy(right / (samples + counts.sum(0) - right))
        self.totalValid = right.sum() / samples.sum()
        seen = samples > 0
        self.averageValid = self.valids.array[seen].sum(dtype=float) / seen.sum()
        self.averageUnionValid = self.unionvalids.array[seen].sum(dtype=float) / seen.sum()

    @np.errstate(all="ignore")
    def farFrr(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each class's rates of false rejection and false acceptance, or -1; then both without the empty classes."""
        seen = self.mat.array.sum(1) > 0
        shares = self.mat.array / self.mat.array.sum(1, keepdims=True)
        rejected = 1 - shares.diagonal()
        np.fill_diagonal(shares, 0)
        accepted = shares[seen].sum(0) / (seen.sum() - 1)
        rejected, accepted = np.where(seen, [rejected, accepted], -1)
        return Tensor(rejected), Tensor(accepted), Tensor(rejected[seen]), Tensor(accepted[seen])

    def __str__(self) -> str:
        self.updateValids()
        width = max(8, 1 + ceil(log10(max(self.mat.array.max(), 1))))
        lines = ["ConfusionMatrix:"]
        for row, (counts, valid) in enumerate(zip(self.mat.array, self.valids.array.tolist())):
            numbers = "".join(f"{int(count):{width}}" for count in counts)
            start, end = "[[" if row == 0 else " [", "]]" if row == self.nclasses - 1 else "] "
            name = lua_text(self.classes[row]) if row < len(self.classes or ()) else ""
            lines.append(f"{start}{numbers}{end}  {valid * 100:.3f}% " + (f"\t[class: {name}]" if self.classes else ""))
        assert self.averageUnionValid is not None
        lines += [
            f" + average row correct: {lua_text(self.averageValid * 100)}% ",
            f" + average rowUcol correct (VOC measure): {lua_text(self.averageUnionValid * 100)}% ",
            f" + global correct: {lua_text(self.totalValid * 100)}%",
        ]
        return "\n".join(lines)


def _floats(values: TensorLike) -> Array:
    return to_device(as_tensor(values).array, "cpu").astype(np.float32)  # as Lua does, which decides near ties


def _class_of(name: str, value: Any) -> Array:
    if is_number(value):
        return np.array([value])
    scores = _floats(value)
    if scores.ndim != 1:
        raise ShapeError(f"the {name} must be a class or a vector, got {describe(scores.shape)}; see batchAdd")
    return scores.argmax(keepdims=True) + 1


def _classes_of(name: str, values: TensorLike) -> Array:
    array = _floats(values)
    if array.ndim > 2:
        raise ShapeError(f"the {name} must be a vector or a matrix, got {describe(array.shape)}")
    return array.reshape(-1) if array.shape[1:] in ((), (1,)) else array.argmax(1) + 1
