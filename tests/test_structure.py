"""The shape of the package: imports point one way, public names are listed, and `import nn` stays light."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import nn
from nn import catalogue

ROOT = Path(__file__).resolve().parents[1]
SOURCES = set((ROOT / "nn").rglob("*.py"))
PUBLIC = [
    "nn",
    *[
        f"nn.{name}"
        for name in (
            "contrib",
            "cudnn",
            "export",
            "inspection",
            "lua",
            "nngraph",
            "ops",
            "t7",
            "testing",
            "torch",
            "utils",
        )
    ],
]


def levels():
    """Each package's row in the table of docs/architecture.md, counted from the top."""
    rows = re.findall(r"^\| (`nn\..*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.MULTILINE)
    return {name: level for level, row in enumerate(rows) for name in re.findall(r"`nn\.(\w+)`", row)}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            assert name.split(".")[0] not in ("utils", "tests"), f"{path} imports {name}, which is not installed"
            if name.split(".")[0] == "nn":
                yield f"{name}.__init__".split(".")[1]


def test_imports_point_one_way():
    level, against = levels() | {"__init__": -1, "__main__": -1, "_version": 99, "_moved": 99}, set()
    for path in (ROOT / "nn").rglob("*.py"):
        place = path.relative_to(ROOT / "nn")
        own = place.parts[0].removesuffix(".py")
        against |= {
            (place.as_posix(), other)
            for other in imported_packages(path)
            if other != own and level[other] <= level[own]
        }
    against.discard(("torch/__init__.py", "io"))  # only for the types of torch.load and torch.save
    assert against == set()


def imported_files(path):
    """The files that one imports when it runs, at the top or in a function."""
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (file_of(f"{node.module}.{alias.name}") or file_of(node.module) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (file_of(alias.name) for alias in node.names)


def file_of(module):
    path = ROOT.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file in SOURCES), None)


def test_no_files_import_each_other():
    TopologicalSorter({path: set(imported_files(path)) - {None, path} for path in SOURCES}).prepare()


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_listed_and_exist(name):
    package = nn if name == "nn" else getattr(nn, name.removeprefix("nn."))
    assert len(set(package.__all__)) == len(package.__all__) > 0
    assert [name for name in package.__all__ if not hasattr(package, name)] == []


def test_nn_lists_all_that_it_gathers():
    gathered = {
        name
        for name, value in (vars(nn) | vars(catalogue)).items()
        if getattr(value, "__module__", "").startswith("nn.")
    }
    assert gathered <= set(nn.__all__)


def test_import_loads_no_optional_package():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, nn; print(*sys.modules)"], text=True).split()
    heavy = {
        "click",
        "cupy",
        "lupa",
        "llvmlite",
        "onnx",
        "onnxruntime",
        "PIL",
        "rich",
        "safetensors",
        "threadpoolctl",
        "torch",
    }
    assert not {*heavy, "nn.cli", "nn.modules", "nn.export", "nn.testing"} & set(loaded)


def test_a_users_class_wins_though_it_is_registered_before_the_built_in_ones():
    program = (
        "import nn; Mine = nn.register('nn.Tanh')(type('Mine', (nn.Layer,), {'__module__': 'mine'}));"
        f"print(nn.load({str(ROOT / 'fixtures' / 'lenet.t7')!r}).findModules('nn.Tanh')[0][0].__class__ is Mine)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"


def test_the_quick_tier_touches_every_folder_of_tests():
    listed = {line.split("/")[1] for line in (ROOT / "tests" / "quick.txt").read_text().split() if "/" in line}
    assert {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} <= listed
