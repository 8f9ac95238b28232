"""cudnn.torch's criteria: cross-entropy at each position of a map."""

from __future__ import annotations

from typing import Any

from nn.contrib.cudnn.activation import SpatialLogSoftMax
from nn.core import Criterion, Layer, register
from nn.core.conventions import expect_rank
from nn.criteria import SpatialClassNLLCriterion
from nn.errors import ShapeError
from nn.ops import describe, replaced
from nn.torch import Tensor


@register("cudnn.SpatialCrossEntropyCriterion")
class SpatialCrossEntropyCriterion(Criterion):
    """For N x K x H x W scores and N x H x W labels."""

    def __init__(self, weights: Any = None) -> None:
        super().__init__()
        self.slsm, self.nll, self.sizeAverage = SpatialLogSoftMax(), SpatialClassNLLCriterion(weights), True

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.nll.sizeAverage = self.sizeAverage
        self.output = self.nll.updateOutput(self.slsm.updateOutput(input), target)
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        self.gradInput = self.slsm.updateGradInput(input, self.nll.updateGradInput(self.slsm.output, target))
        return self.gradInput


def _as_images(input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Scores and labels with time folded into height."""
    expect_rank(Layer.untyped(input), 5)
    if Layer.untyped(target).shape != replaced(input.shape, 1):
        raise ShapeError(f"expected a target of {describe(replaced(input.shape, 1))}, got {describe(target.shape)}")
    width = input.shape[-1]
    return input.contiguous().view(*input.shape[:2], -1, width), target.contiguous().view(input.shape[0], -1, width)


@register("cudnn.VolumetricCrossEntropyCriterion")
class VolumetricCrossEntropyCriterion(Criterion):
    """For N x K x T x H x W scores and N x T x H x W labels."""

    def __init__(self, weights: Any = None) -> None:
        super().__init__()
        self.scec = SpatialCrossEntropyCriterion(weights)

    def updateOutput(self, input: Any, target: Any = None) -> Any:
        self.output = self.scec.updateOutput(*_as_images(input, target))
        return self.output

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        self.gradInput = self.scec.updateGradInput(*_as_images(input, target)).viewAs(input)
        return self.gradInput
