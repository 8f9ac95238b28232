"""Imports the optional packages."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from nn.errors import missing_package

# Each module's package, and the extra that installs it.
_PROVIDERS = {
    "onnx": ("onnx", "onnx"),
    "onnxruntime": ("onnxruntime", "onnx"),
    "PIL": ("pillow", "image"),
    "pytest": ("pytest", "test"),
    "safetensors": ("safetensors", "pytorch"),
    "torch": ("torch", "pytorch"),
}


def required(module: str, purpose: str) -> Any:
    """An optional module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_package(*_PROVIDERS[module.partition(".")[0]], purpose) from error
