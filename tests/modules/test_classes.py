"""The set of classes: all of Lua's exist, and each has a recorded case."""

import inspect

import pytest

import nn
from nn.core.objects import CLASSES
from nn.t7.traverse import walk
from tests.cases.recorded import FIXTURES, read_with_torchfile, recorded_cases
from utils import class_table

LUA_CONSTRUCTORS = read_with_torchfile(FIXTURES / "classes.t7")

WITHOUT_A_CASE = {
    "Criterion": "the base class gives no loss",
    "MaxOut": "Torch7 lacks it; test_maxout.py holds it to Maxout",
}


@pytest.mark.parametrize("name", sorted(LUA_CONSTRUCTORS))
def test_constructor_has_luas_keywords(name):
    parameters = inspect.signature(getattr(nn, name).__init__).parameters.values()
    ours = [p.name.removesuffix("_") for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert ours == ["self", *LUA_CONSTRUCTORS[name]]
    assert getattr(nn, name) in CLASSES[f"nn.{name}"]


def test_every_class_has_a_recorded_case():
    met = {type(value) for case in recorded_cases() for value in walk(case.load())}
    missing = [cls for cls in class_table.public_classes() if cls not in met and cls.__name__ not in WITHOUT_A_CASE]
    assert not missing, f"add cases to utils/recorder/cases for {', '.join(cls.lua_name for cls in missing)}"


def test_the_class_reference_is_current():
    pages = class_table.pages()
    stale = [path.name for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text]
    assert not stale, "run python utils/class_table.py"
    assert set(class_table.DOCS.glob("classes/*")) <= set(pages)
