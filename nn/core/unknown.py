"""Modules of classes that have no port, and what to tell someone whose model holds them."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from nn.core.component import Criterion
from nn.core.container import Container
from nn.core.conventions import lua_text
from nn.core.layer import Layer
from nn.core.module import Module, named_modules
from nn.core.nested import is_table, summary
from nn.core.objects import TorchObject, attribute_name
from nn.errors import UnsupportedError, printable
from nn.t7 import Record, Table
from nn.t7.paths import excerpt, key_path, listed
from nn.torch import Tensor
from nn.torch.types import is_number


class UnknownClassError(UnsupportedError):
    """An unknown class had to run. The text goes on to list all those in the model, and how to port them."""

    def leaves(self, module: Any) -> None:
        classes: dict[str, list[Any]] = {}
        for keys, inner in named_modules(module, children_that_run):
            if isinstance(inner, UnknownModule):
                classes.setdefault(inner.typename(), []).append((keys, inner))
        if classes:
            self.advice = porting_advice(classes)


def is_criterion(value: Any) -> bool:
    return isinstance(value, Criterion) or (isinstance(value, UnknownModule) and value.is_criterion())


def children_that_run(holder: TorchObject) -> list[tuple[Any, Any]]:
    """Its children, less a criterion that a script has left on a container, as in `model.criterion = ...`."""
    if not isinstance(holder, Container) or isinstance(holder, UnknownModule):
        return holder.children()
    return [(key, child) for key, child in holder.children() if not (isinstance(key, str) and is_criterion(child))]


def expect_known_classes(model: Module) -> None:
    error = UnknownClassError("the model needs Lua code that has no port")
    error.leaves(model)
    if error.advice:
        raise error


class UnknownModule(Container):
    """Keeps the fields of an unknown class and saves them back. Only running it is an error.

    Shape: none, since it cannot run.
    """

    def restore(self, record: Record) -> None:
        super().restore(record)
        vars(self)["__record__"] = record.name, record.version, record.payload[:-1]

    @classmethod
    def in_place_of(cls, record: Record, cause: str) -> UnknownModule:
        """For a record that has a built-in class's name, and fields that do not fit that class."""
        module = cls.__new__(cls)
        module.restore(record)
        vars(module)["__misfit__"] = (
            f"its fields do not fit the built-in class of that name ({cause}): it is a project's own, or damaged"
        )
        return module

    def upgrade(self) -> Iterator[str]:
        return iter(())

    def is_criterion(self) -> bool:
        """A criterion's `output` is a number."""
        return "Criterion" in self.typename() or (is_number(self.output) and not self.modules)

    def to_record(self) -> Record:
        name, version, header = vars(self)["__record__"]
        return Record(name, version, [*header, Table(self.fields())])

    def typename(self) -> str:
        name: str = vars(self)["__record__"][0]
        return name

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        return super().parameters() if self.modules else Module.parameters(self)

    def updateOutput(self, *_: Any, **__: Any) -> NoReturn:
        reason = f": {vars(self)['__misfit__']}" if "__misfit__" in vars(self) else ""
        raise UnknownClassError(f"{printable(self.typename())} is not a class that this package knows{reason}")

    updateGradInput = accGradParameters = updateOutput


Sightings = Sequence[tuple[tuple[Any, ...], Module]]
"""The modules of one class, each with the keys that `named_modules` gives it."""

_MOST_CLASSES, _MOST_PLACES, _MOST_FIELDS = 40, 8, 24
_EVERY_MODULE_HAS = ("output", "gradInput", "_type", "train")


def porting_advice(classes: Mapping[str, Sightings]) -> str:
    """Lists the classes with their places and fields, then gives a plugin in which only the formulas are missing."""
    shown = list(classes.items())[:_MOST_CLASSES]
    lines = ["These classes in the model have no port:"]
    for name, sightings in shown:
        lines += [f"  {excerpt(name, 200)}", f"    at {_places(sightings)}", f"    fields: {_fields(sightings)}"]
        lines += [f"    {vars(module)['__misfit__']}" for _, module in sightings[:1] if "__misfit__" in vars(module)]
    if len(classes) > len(shown):
        lines.append(f"  and {len(classes) - len(shown)} more")
    lines += [
        "",
        "If you have their project's source, run it: nn.load(path, lua=[FOLDER]), or `--lua FOLDER` on a t7 command.",
        "",
        "Or write each forward pass, from its Lua source, in a file like this one. Import the file before nn.load, or",
        "give it to `t7 --plugin`. Where Lua's class only assembles known modules, subclass its parent instead.",
        "help(nn.ops) lists the ops. Their axes count from 0, where Lua's dimensions count from 1.",
        "",
        "import nn",
        "from nn import ops",
    ]
    for name, sightings in shown:
        lines += ["", *_skeleton(name, sightings[0][1])]
    return "\n".join(lines)


def _places(sightings: Sightings) -> str:
    def path(keys: tuple[Any, ...]) -> str:
        return key_path([step for key in keys for step in (["modules", key] if isinstance(key, int) else [key])])

    return listed([path(keys) or "the top" for keys, _ in sightings], _MOST_PLACES)


def _fields(sightings: Sightings) -> str:
    fields = {name: value for _, module in reversed(sightings) for name, value in module.fields().items()}
    names = sorted(name for name in fields if isinstance(name, str) and name not in _EVERY_MODULE_HAS)
    shown = [f"{excerpt(attribute_name(Layer, name))}={_value(fields[name])}" for name in names]  # as a port reads them
    return listed(shown, _MOST_FIELDS) or "none"


def _value(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"tensor({summary(value)})"
    if isinstance(value, TorchObject):
        return excerpt(value.typename())
    if is_table(value):
        return f"table({len(value)})"
    return lua_text(value) if isinstance(value, (bool, int, float)) else excerpt(repr(value), 40)


def _skeleton(name: str, module: Module) -> list[str]:
    """A class for the Lua name, which reaches the code only as a string literal and as a sanitised identifier."""
    identifier = re.sub(r"[^A-Za-z0-9_]", "_", name.rpartition(".")[2])[:60]
    if not identifier.isidentifier() or keyword.iskeyword(identifier) or identifier in ("nn", "ops"):
        identifier = f"Layer_{identifier}"
    takes_table = is_table(module.gradInput)  # it mirrors the input
    return [
        f"@nn.register({name!a})",
        f"class {identifier}(nn.{'TableLayer' if takes_table else 'Layer'}):",
        f"    def compute(self, x):  # x is {'a list of arrays' if takes_table else 'an array'}",
        "        raise NotImplementedError  # return the output, in arithmetic and ops; a tensor is self.NAME.array",
    ]
