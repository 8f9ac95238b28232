"""Runs generated source, to make the torch.nn.Module that it describes."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable
from functools import partialmethod
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from nn.core.nested import leaves
from nn.export.original import Arrays
from nn.export.program import Program
from nn.export.pytorch.source import Source
from nn.io.extras import required


def build_pytorch(program: Program) -> Any:
    """The module in evaluation mode, with a copy of the weights."""
    torch, source = required("torch", "Exporting to PyTorch"), Source(program)
    with torch.random.fork_rng(devices=[]):  # the layers draw weights that are then overwritten
        model = _imported(source.text(with_loader=False)).Model()
    model.load_state_dict({name: torch.from_numpy(array.copy()) for name, array in source.weights().items()})
    return model.eval()


def load_pytorch(path: Path) -> Callable[[Arrays], Arrays]:
    """What a written file's `load` gives, as a function of flat arrays. This leaves no __pycache__ behind."""
    torch, module = required("torch", "Checking PyTorch source"), ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_text(encoding="utf-8"), module.__file__, "exec"), vars(module))
    with torch.random.fork_rng(devices=[]):
        model = module.load()

    def run(arrays: Arrays) -> Arrays:
        with torch.no_grad():
            return [output.numpy() for output in leaves(model(*map(torch.from_numpy, arrays)))]

    return run


def _imported(text: str) -> Any:
    """The text as a module, which tracebacks and TorchScript can read, and whose layers can be pickled."""
    name = f"_converted_{sha256(text.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module, file = ModuleType(name), f"<{name}>"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(text, file, "exec"), vars(module))
        for cls in vars(module).values():
            if isinstance(cls, type) and cls.__module__ == name and issubclass(cls, module.nn.Module):
                cls.__reduce_ex__ = partialmethod(_reduced, text)  # type: ignore[assignment, method-assign]
        sys.modules[name] = module
    return sys.modules[name]


def _reduced(layer: Any, text: str, protocol: int) -> Any:
    """Another process cannot import the class, so a pickle holds its source."""
    state = layer.__getstate__() if hasattr(layer, "__getstate__") else vars(layer)
    return blank_layer, (text, type(layer).__name__), state


def blank_layer(text: str, name: str) -> Any:
    """Pickles refer to this function by name."""
    cls = getattr(_imported(text), name)
    return cls.__new__(cls)
