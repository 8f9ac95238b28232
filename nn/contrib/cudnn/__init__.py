"""cudnn.torch's classes, which run here on the CPU as well."""

from nn.contrib.cudnn.activation import (
    ClippedReLU,
    LogSoftMax,
    ReLU,
    Sigmoid,
    SoftMax,
    SpatialLogSoftMax,
    SpatialSoftMax,
    Tanh,
    VolumetricLogSoftMax,
    VolumetricSoftMax,
)
from nn.contrib.cudnn.convolution import (
    SpatialConvolution,
    SpatialDilatedConvolution,
    SpatialFullConvolution,
    TemporalConvolution,
    VolumetricConvolution,
    VolumetricDilatedConvolution,
    VolumetricFullConvolution,
)
from nn.contrib.cudnn.criteria import SpatialCrossEntropyCriterion, VolumetricCrossEntropyCriterion
from nn.contrib.cudnn.normalization import (
    BatchNormalization,
    SpatialBatchNormalization,
    SpatialCrossMapLRN,
    VolumetricBatchNormalization,
)
from nn.contrib.cudnn.pooling import (
    SpatialAveragePooling,
    SpatialMaxPooling,
    VolumetricAveragePooling,
    VolumetricMaxPooling,
)
from nn.contrib.recurrent.cudnn_rnn import BGRU, BLSTM, GRU, LSTM, RNN, RNNReLU, RNNTanh

__all__ = [
    "BGRU",
    "BLSTM",
    "GRU",
    "LSTM",
    "RNN",
    "BatchNormalization",
    "ClippedReLU",
    "LogSoftMax",
    "RNNReLU",
    "RNNTanh",
    "ReLU",
    "Sigmoid",
    "SoftMax",
    "SpatialAveragePooling",
    "SpatialBatchNormalization",
    "SpatialConvolution",
    "SpatialCrossEntropyCriterion",
    "SpatialCrossMapLRN",
    "SpatialDilatedConvolution",
    "SpatialFullConvolution",
    "SpatialLogSoftMax",
    "SpatialMaxPooling",
    "SpatialSoftMax",
    "Tanh",
    "TemporalConvolution",
    "VolumetricAveragePooling",
    "VolumetricBatchNormalization",
    "VolumetricConvolution",
    "VolumetricCrossEntropyCriterion",
    "VolumetricDilatedConvolution",
    "VolumetricFullConvolution",
    "VolumetricLogSoftMax",
    "VolumetricMaxPooling",
    "VolumetricSoftMax",
]
