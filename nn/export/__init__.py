"""Migrating a model: to ONNX, to PyTorch, or its weights alone."""

from nn.export.onnx import to_onnx

__all__ = ["to_onnx"]
