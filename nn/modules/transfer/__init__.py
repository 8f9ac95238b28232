"""Transfer functions."""

from nn.modules.transfer.clipping import Clamp, HardShrink, HardTanh, ReLU6, SoftShrink, TanhShrink
from nn.modules.transfer.elementwise import (
    ELU,
    LeakyReLU,
    LogSigmoid,
    PReLU,
    ReLU,
    RReLU,
    Sigmoid,
    SoftPlus,
    SoftSign,
    Tanh,
    Threshold,
)
from nn.modules.transfer.maths import Abs, AddConstant, Exp, Log, MulConstant, Power, Sqrt, Square
from nn.modules.transfer.softmax import GatedLinearUnit, LogSoftMax, SoftMax, SoftMin

__all__ = [
    "ELU",
    "Abs",
    "AddConstant",
    "Clamp",
    "Exp",
    "GatedLinearUnit",
    "HardShrink",
    "HardTanh",
    "LeakyReLU",
    "Log",
    "LogSigmoid",
    "LogSoftMax",
    "MulConstant",
    "PReLU",
    "Power",
    "RReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "SoftMax",
    "SoftMin",
    "SoftPlus",
    "SoftShrink",
    "SoftSign",
    "Sqrt",
    "Square",
    "Tanh",
    "TanhShrink",
    "Threshold",
]
