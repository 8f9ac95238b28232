"""Transfer functions."""

from nn.modules.transfer.elementwise import PReLU, ReLU, Sigmoid, Tanh, Threshold

__all__ = [
    "PReLU",
    "ReLU",
    "Sigmoid",
    "Tanh",
    "Threshold",
]
