"""cudnn.torch's classes, which run here on the CPU as well."""

from nn.contrib.cudnn.layers import ReLU, SpatialConvolution

__all__ = [
    "ReLU",
    "SpatialConvolution",
]
