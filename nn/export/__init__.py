"""Migrating a model: to ONNX, to PyTorch, or its weights alone."""

from nn.export.batch import Outcome, convert_many
from nn.export.checks import MismatchError
from nn.export.conversion import Conversion, convert
from nn.export.onnx import to_onnx
from nn.export.pytorch import to_pytorch, to_pytorch_source
from nn.export.pytorch.transfer import load_into
from nn.export.weights import named_weights, to_weights

__all__ = [
    "Conversion",
    "MismatchError",
    "Outcome",
    "convert",
    "convert_many",
    "load_into",
    "named_weights",
    "to_onnx",
    "to_pytorch",
    "to_pytorch_source",
    "to_weights",
]
