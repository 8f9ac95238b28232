"""Writes docs/classes.md and docs/classes/ from the registry and the docstrings: python utils/class_table.py"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import nn.catalogue
from nn.core.objects import CLASSES

DOCS = Path(__file__).resolve().parent.parent / "docs"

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
    "nn.contrib.style_transfer": "fast-neural-style, texture_nets and AdaIN-style",
    "nn.contrib.inn": "imagine-nn and DeepMask",
    "nn.contrib.recurrent.char_rnn": "char-rnn",
    "nn.contrib.recurrent.cudnn_rnn": "cudnn",
    "nn.contrib.recurrent.rnn": "rnn",
    "nn.contrib.recurrent.torch_rnn": "torch-rnn",
    "nn.contrib.legacy": "Older torch/nn, and DQN",
    "nn.contrib.nce": "dpnn",
    "nn.contrib.reinforce": "dpnn",
    "nn.contrib.stn": "stnbhwd",
    "nn.contrib.w2nn": "waifu2x",
}

TEMPLATE = """# Classes

`nn.load` builds these {count} classes. Each takes Lua's constructor arguments, by position or by keyword.
Each name leads to the class's formula, shapes and arguments, which `help(nn.Linear)` shows too.
`python utils/class_table.py` writes these pages from the docstrings.

In a shape, `[batch x]` is a dimension that may be absent, `{{a, b}}` is a table (a Python list), and T, H and W are
time, height and width. Dimensions and indices count from 1.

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


def lua_name(cls):
    return cls.lua_name.removeprefix("nn.")


def python_name(cls):
    package, _, name = lua_name(cls).rpartition(".")
    if getattr(getattr(nn, package, None) if package else nn, name, None) is cls:
        return f"nn.{lua_name(cls)}"
    return f"{cls.__module__}.{cls.__name__}"


def title(cls):
    titled = (text for prefix, text in (FAMILIES | ORIGINS).items() if f"{cls.__module__}.".startswith(f"{prefix}."))
    return next(titled, None) or cls.__module__.split(".")[2]


def anchor(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def page_of(cls):
    """The heading of the page that describes the class."""
    return title(cls) if title(cls) in FAMILIES.values() else "Other packages"


def file_name(heading):
    return f"classes/{anchor(heading)}.md"


def entry(cls):
    link = f"[`{lua_name(cls)}`]({file_name(page_of(cls))}#{anchor(python_name(cls))})"
    return link if python_name(cls) == f"nn.{lua_name(cls)}" else f"{link} (`{python_name(cls)}`)"


def call(cls):
    """The constructor's call, without annotations."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    return f"{python_name(cls)}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}"


def markdown(docstring):
    """A docstring with its arguments as a list, and with what Markdown would take for markup escaped."""
    text, _, arguments = docstring.partition("\nArgs:\n")
    arguments = re.sub(r"^    (\S.*?): ", r"- `\1`: ", arguments, flags=re.MULTILINE).replace("\n        ", "\n  ")
    whole = f"{text}\n{arguments}".strip()
    return re.sub(r"`[^`]*`|([*<])", lambda found: f"\\{found[1]}" if found[1] else found[0], whole)


def section(cls):
    return f"## {python_name(cls)}\n\n`{call(cls)}`\n\n{markdown(inspect.getdoc(cls) or '')}\n"


def pages():
    """The text of each page, by its path."""
    rows, sections = defaultdict(list), defaultdict(list)
    for cls in public_classes():
        rows[title(cls)].append(entry(cls))
        sections[page_of(cls)].append(section(cls))

    def table(titles):
        return "\n".join(f"| {text} | {', '.join(rows[text])} |" for text in titles)

    origins = sorted(set(rows) - set(FAMILIES.values()), key=str.lower)
    index = TEMPLATE.format(count=len(public_classes()), families=table(FAMILIES.values()), origins=table(origins))
    note = "Written from the docstrings. [Classes](../classes.md) lists all classes, and explains the notation.\n"
    return {DOCS / "classes.md": index} | {
        DOCS / file_name(heading): "\n".join([f"# {heading}\n", note, *texts]) for heading, texts in sections.items()
    }


if __name__ == "__main__":
    (DOCS / "classes").mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
