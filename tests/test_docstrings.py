"""`help()` stands alone: every public class and function explains each argument, and every layer gives its shapes."""

import inspect
import re
from enum import EnumMeta
from importlib import import_module

import pytest

import nn
from utils import class_table

# The packages whose public classes and functions are held to this.
PACKAGES = [
    "nn.lua",
    "nn.core",
    "nn.graph",
    "nn.ops",
    "nn.training",
    "nn.contrib",
    "nn.torch",
    "nn.criteria",
    "nn.export",
    "nn.image",
    "nn.inspection",
    "nn.optim",
    "nn.io",
    "nn.modules",
    "nn.t7",
    "nn.testing",
    "nn.utils",
]


def exported(module):
    """The classes and functions in a module's `__all__`, and in those of the modules that it lists."""
    for value in (getattr(module, name) for name in getattr(module, "__all__", ())):
        if inspect.ismodule(value):
            yield from exported(value)
        elif inspect.isclass(value) or inspect.isfunction(value):
            yield value


def public():
    found = [*class_table.public_classes(), *exported(nn)]
    found += [value for package in PACKAGES for value in exported(import_module(package))]
    held = tuple(f"{package}." for package in PACKAGES)
    return {f"{value.__module__}.{value.__name__}": value for value in found if f"{value.__module__}.".startswith(held)}


def parameters(value):
    """The names of a function's parameters, or of a constructor's."""
    if isinstance(value, EnumMeta):
        return set()
    if not inspect.isclass(value):
        return set(inspect.signature(value).parameters)
    return set(list(inspect.signature(value.__init__).parameters)[1:]) if inspect.isfunction(value.__init__) else set()


def explained(docstring):
    """The names under `Args:`, where a line is such as `kW, kH: The kernel's size.`"""
    section = re.search(r"^Args:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    heads = re.findall(r"^    ([\w*][\w*, ]*): \S", section[1], re.MULTILINE) if section else []
    return {name.strip("* ") for head in heads for name in head.split(",")}


@pytest.mark.parametrize(("name", "value"), sorted(public().items()), ids=sorted(public()))
def test_docstring_is_complete(name, value):
    assert value.__doc__, f"{name} has no docstring of its own"
    docstring = inspect.cleandoc(value.__doc__)
    implied = {"x", "a", "b"} if name.startswith("nn.ops.") else {"self"}  # `help(nn.ops)` explains the operands
    assert explained(docstring) == parameters(value) - implied, f"{name}: `Args:` must name exactly the parameters"
    if inspect.isclass(value) and issubclass(value, (nn.Module, nn.Criterion)):
        assert re.search(r"^Shape: \S", docstring, re.MULTILINE), f"{name} has no line that starts `Shape:`"
