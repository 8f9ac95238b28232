"""Writes docs/classes.md from the class registry: python utils/class_table.py"""

from collections import defaultdict
from pathlib import Path

import nn.catalogue
from nn.core.registry import CLASSES

PAGE = Path(__file__).resolve().parent.parent / "docs" / "classes.md"

# The row of each package or file. One of nn.contrib that is not listed here gets a row under its own name.
FAMILIES = {
    "nn.core": "Base classes",
    "nn.modules.containers": "Containers and decorators",
    "nn.modules.simple": "Simple layers",
    "nn.modules.transfer": "Transfer functions",
    "nn.modules.table": "Table layers",
    "nn.modules.windowed": "Temporal, spatial and volumetric layers",
    "nn.criteria": "Criteria",
    "nn.graph": "nngraph",
}
ORIGINS = {
    "nn.contrib.style_transfer": "fast-neural-style and texture_nets",
    "nn.contrib.inn": "imagine-nn and DeepMask",
    "nn.contrib.recurrent.char_rnn": "char-rnn",
    "nn.contrib.recurrent.cudnn_rnn": "cudnn",
    "nn.contrib.recurrent.rnn": "rnn",
    "nn.contrib.recurrent.torch_rnn": "torch-rnn",
    "nn.contrib.legacy": "Older torch/nn, and DQN",
    "nn.contrib.stn": "stnbhwd",
    "nn.contrib.w2nn": "waifu2x",
}

TEMPLATE = """# Classes

`nn.load` builds these {count} classes. Each takes Lua's constructor arguments, by position or by keyword.
`python utils/class_table.py` writes this page.

A bare name is `nn.Name` in both Lua and Python. Any other is Lua's, and `cudnn.ReLU` is `nn.cudnn.ReLU` in Python.
Where the Python name does not follow that rule, it is given in brackets. Of classes that share a Lua name, the fields
in a file decide which is built.

## torch/nn and nngraph

| Family | Classes |
| --- | --- |
{families}

`MaxOut` is this package's own. `nn.tables`, `nn.utils`, `nn.StochasticGradient`, `nn.Jacobian` and
`nn.SparseJacobian` are there as in Lua. `nn.hessian`, and the Jacobian checks that need it, are not.

## Other packages

| Origin | Classes |
| --- | --- |
{origins}
"""


def public_classes():
    """The registered modules and criteria that this package defines."""
    found = {cls for classes in CLASSES.values() for cls in classes if cls.__module__.startswith("nn.")}
    found = {cls for cls in found if issubclass(cls, (nn.Module, nn.Criterion))}
    return sorted(found, key=lambda cls: (cls.lua_name, cls.__module__))


def entry(cls):
    package, _, name = cls.lua_name.removeprefix("nn.").rpartition(".")
    text = f"`{cls.lua_name.removeprefix('nn.')}`"
    if getattr(getattr(nn, package, None) if package else nn, name, None) is cls:
        return text
    return f"{text} (`{cls.__module__}.{cls.__name__}`)"


def title(cls):
    titled = (text for prefix, text in (FAMILIES | ORIGINS).items() if f"{cls.__module__}.".startswith(f"{prefix}."))
    return next(titled, None) or cls.__module__.split(".")[2]


def page():
    rows = defaultdict(list)
    for cls in public_classes():
        rows[title(cls)].append(entry(cls))

    def table(titles):
        return "\n".join(f"| {text} | {', '.join(rows[text])} |" for text in titles)

    origins = sorted(set(rows) - set(FAMILIES.values()), key=str.lower)
    return TEMPLATE.format(count=len(public_classes()), families=table(FAMILIES.values()), origins=table(origins))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
