"""A project's source files: which may run, which one `require` means, and which one defines a name."""

from __future__ import annotations

import os
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from nn.errors import ArgumentError, printable
from nn.lua.bridge import LuaError

_TOKEN = re.compile(
    r"""(?P<comment>--\[(=*)\[.*?\]\2\]|--[^\r\n]*)|\[(=*)\[.*?\]\3\]"""
    r"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+(?:[.:]\w+)*|\S""",
    re.DOTALL,
)
_SIGN_OF_A_SCRIPT = re.compile(
    r"torch\.CmdLine|lapp|arg|torch\.save|optim\.\w+|.*:(backward|updateParameters|train)|main"
)
_HARMLESS_CALLS = {"require", "torch.class", "include", "assert", "pcall", "type", "and", "or", "not", "if", "return"}
_PORTED_ROCK = re.compile(r"(dpnn|rnn|nnx|inn|stnbhwd)-.*")
_STOCK_ROOTS = ("nn.Module", "nn.gModule", "cudnn.SpatialConvolution", "torch.Tester")


def read_source(path: Path) -> bytes:
    """A file's text, less what Lua's own loader skips."""
    try:
        return re.sub(rb"\A#[^\r\n]*", b"", path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        raise LuaError(f"cannot read {printable(str(path))}: {error.strerror}") from error


class Outline:
    """What a file defines, and what it does when it is run, as far as its tokens tell."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        tokens = [match[0] for match in _TOKEN.finditer(text) if not match["comment"]]
        self.classes = dict(_classes(tokens))
        """Whether each class has a parent."""
        self.functions: list[str] = []
        self._outside_functions: list[str] = []
        self.sign_of_a_script: str | None = None
        """Under an `if`, such a sign is taken for a self-test that is switched off."""
        blocks: list[str] = []
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""]):
            if "function" not in blocks:
                if token == "function" and before != "local":
                    self.functions.append(after)
                if "if" not in blocks and _SIGN_OF_A_SCRIPT.fullmatch(token):
                    self.sign_of_a_script = self.sign_of_a_script or token
                self._outside_functions.append(";" if token == "function" else token)
            if token in ("function", "do", "if", "repeat"):
                blocks.append(token)
            elif token in ("end", "until") and blocks:
                blocks.pop()

    def only_defines(self) -> bool:
        tokens = self._outside_functions
        called = {name for name, after in pairwise(tokens) if name[-1].isalnum() and after[0] in "({'\""}
        return called <= _HARMLESS_CALLS and not {"for", "while", "repeat"} & set(tokens)


def _classes(tokens: list[str]) -> Iterator[tuple[str, bool]]:
    for place, token in enumerate(tokens):
        if token == "torch.class":
            name, after = [*[token for token in tokens[place + 1 : place + 4] if token != "("], "", ""][:2]
            if name[:1] in ("'", '"') and after != ".":
                yield name[1:-1], after == ","


class Sources:
    """The files and folders that the user named. Only files inside them, or beside a named file, are ever run."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self.folders: list[Path] = []
        self.files: list[Path] = []
        for path in paths:
            self.add(path)

    def add(self, named: str | os.PathLike[str]) -> Path:
        path = Path(named).expanduser().resolve()
        if not path.exists():
            raise ArgumentError(f"the Lua file or folder {printable(str(named))} does not exist")
        listed = self.folders if path.is_dir() else self.files
        if path not in listed:
            listed.append(path)
        return path

    def _roots(self) -> list[Path]:
        return [*self.folders, *(file.parent for file in self.files)]

    def name_of(self, path: Path) -> str:
        """A short name for messages, which starts with the project's folder."""
        root = next(root for root in self._roots() if path.is_relative_to(root))
        return path.relative_to(root.parent).as_posix()

    def find(self, relative: str, near: Path | None = None, *, near_first: bool = False) -> Path | None:
        """A file, by its path from a named folder, or from the folder of `near` or one above that."""
        roots, around = self._roots(), list(near.parents) if near else []
        for folder in [*around[:1], *roots] if near_first else [*roots, *around]:
            path = Path(os.path.realpath(folder / relative))
            if any(path.is_relative_to(root) for root in roots) and path.is_file():
                return path
        return None

    def module(self, name: str, near: Path | None) -> Path | None:
        """The file that `require` means. A package's own name may stand for its folder, as once it is installed."""
        stem = re.sub(r"(?<=\w)\.(?=\w)", "/", name.removesuffix(".lua"))
        package, _, inside = stem.partition("/")
        candidates = [f"{stem}.lua", f"{stem}/init.lua"]
        for folder in self.folders:
            if inside and package in re.split(r"\W", folder.name):
                candidates += [f"{folder}/{inside}.lua", f"{folder}/{inside}/init.lua"]
        return next(filter(None, (self.find(candidate, near) for candidate in candidates)), None)

    def member(self, name: str, running: Collection[Path]) -> str | bool | None:
        """What a package's init.lua would make of `package.utils.Tensor`: True for a folder, or a file's name."""
        if any(folder.joinpath(*name.split(".")).is_dir() for folder in self.folders):
            return True
        path = self.find(f"{name.replace('.', '/')}.lua")
        is_library = path in self._texts and not Outline(path, self._texts[path]).sign_of_a_script
        return name if is_library and path not in running else None

    # Finding definitions

    @cached_property
    def _texts(self) -> dict[Path, str]:
        found = {}
        for folder in self.folders:
            for parent, subfolders, names in os.walk(folder):
                subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
                for name in sorted(names):
                    path = self.find(os.path.join(parent, name)) if name.endswith(".lua") else None
                    if path and os.access(path, os.R_OK):
                        found[path] = read_source(path).decode("utf-8", "replace")
        return found

    @cached_property
    def classes(self) -> dict[str, list[Outline]]:
        """The files that define each class. A project's copy of Torch7's own packages is left out."""
        outlines = [Outline(path, text) for path, text in self._texts.items() if "torch.class" in text]
        stock = {outline.path.parent for outline in outlines if outline.classes.keys() & _STOCK_ROOTS}
        found = defaultdict(list)
        for outline in outlines:
            for name in () if outline.path.parent in stock else outline.classes:
                found[name].append(outline)
        return dict(found)

    def is_ported(self, name: str) -> bool:
        """Whether the class comes from one of the packages that are built in, whose files do not run one by one."""
        folders = [outline.path.parent for outline in self.classes[name]]
        specs = [[*folder.glob("*.rockspec"), *folder.glob("rocks/*.rockspec")] for folder in folders]
        return all(any(_PORTED_ROCK.fullmatch(spec.name) for spec in found) for found in specs)

    def class_file(self, name: str) -> Path | None:
        outlines = self.classes.get(name, [])
        libraries = [outline for outline in outlines if not outline.sign_of_a_script]
        if outlines and not libraries:
            raise LuaError(
                f"{printable(name)} is defined in {printable(str(outlines[0].path))}, which is not run because it is "
                f"a script (it uses {outlines[0].sign_of_a_script}). Copy the class to a file of its own"
            )
        return _only(name, libraries)

    @cached_property
    def _function_mentions(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path, text in self._texts.items():
            for name in set(re.findall(r"(?<!local )function\s+(\w+)\s*\(", text)):
                found[name].append(path)
        return found

    def function_file(self, name: str) -> Path | None:
        """The file that defines a global function, if running it does nothing but define."""
        outlines = [Outline(path, self._texts[path]) for path in self._function_mentions.get(name, ())]
        return _only(name, [outline for outline in outlines if name in outline.functions and outline.only_defines()])


def _only(name: str, outlines: list[Outline]) -> Path | None:
    if len({outline.text for outline in outlines}) > 1:
        listed = "".join(f"\n  {printable(str(outline.path))}" for outline in outlines)
        raise LuaError(f"several files define {printable(name)}. Name the one to use, after the folder:{listed}")
    return outlines[0].path if outlines else None
