"""cudnn.torch's normalisations."""

from __future__ import annotations

from collections.abc import Iterator

from nn.core import register
from nn.core.conventions import default
from nn.modules import windowed


@register("cudnn.BatchNormalization")
class BatchNormalization(windowed.BatchNormalization):
    """nn's batch normalisation. In training it uses the batch's statistics even for one image."""

    scratch_fields = (*windowed.BatchNormalization.scratch_fields, "scaleT")
    single_sample_uses_running_stats = False  # whatever is set on nn's class


@register("cudnn.SpatialBatchNormalization")
class SpatialBatchNormalization(BatchNormalization):
    """Batch normalisation of each plane of a batch of images."""

    nDim = 4


@register("cudnn.VolumetricBatchNormalization")
class VolumetricBatchNormalization(BatchNormalization):
    """Batch normalisation of each plane of a batch of volumes."""

    nDim = 5


@register("cudnn.SpatialCrossMapLRN")
class SpatialCrossMapLRN(windowed.SpatialCrossMapLRN):
    """nn's local response normalisation, with a `size` that defaults to 5."""

    def __init__(
        self, size: int | None = 5, alpha: float | None = 1e-4, beta: float | None = 0.75, k: float | None = 1
    ) -> None:
        super().__init__(default(size, 5), alpha, beta, k)

    def upgrade(self) -> Iterator[str]:
        if "K" in self and "k" not in self:
            self.k = vars(self).pop("K")
            yield "K becomes k"
        yield from super().upgrade()
