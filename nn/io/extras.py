"""Imports what is not part of the package: optional dependencies, and a user's plugins."""

from __future__ import annotations

import sys
import traceback
import zlib
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from nn.errors import ArgumentError, missing_package
from nn.t7.files import FilePath

# Each module's package, and the extra that installs it.
_PROVIDERS = {
    "onnx": ("onnx", "onnx"),
    "onnxruntime": ("onnxruntime", "onnx"),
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


def load_plugin(path: FilePath, role: str = "plugin") -> ModuleType:
    """Imports the file. As a script can, it may import the files beside it."""
    file = Path(path).resolve()
    if not file.is_file():
        raise ArgumentError(f"the {role} {path} is not a file")
    name = f"t7_plugin_{zlib.crc32(bytes(file)):08x}"  # its own name could be that of another module
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))  # cached code could miss a quick edit
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f" at line {lines[-1]}" if lines else ""
        raise ArgumentError(f"the {role} {path} failed{where}: {type(error).__name__}: {error}") from error
    return module
