"""A program as the text of a Python module with its weights, and as the torch.nn.Module that this text makes."""

from __future__ import annotations

import linecache
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property, partialmethod
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nn.core.nested import leaves
from nn.errors import ArgumentError
from nn.export.lowering import elements
from nn.export.names import Names, refusal
from nn.export.original import Arrays
from nn.export.program import Program
from nn.export.pytorch.classes import Classes, block, variable_names
from nn.export.pytorch.code import INDENT, WIDTH, Code, Layer, binary, code, wrapped
from nn.export.pytorch.helpers import helpers_for
from nn.export.pytorch.rewrites import prepared
from nn.export.pytorch.steps import Writer
from nn.export.pytorch.structure import structured
from nn.export.pytorch.training import freeze_untrained, training_gaps
from nn.export.sizes import Formula, Guard, Length
from nn.export.weights import SOURCE_HEADING, write_safetensors
from nn.io.extras import required
from nn.trace import Constant

_LONGEST_OPERAND = 30  # two fit in a line
_HEADING = f'"""{SOURCE_HEADING}"""'
_WEIGHTS = """WEIGHTS = __file__.removesuffix(".py") + ".safetensors"
FINGERPRINT = "{}"  # in the metadata of that file too"""
_LOAD = '''def load(path: str = WEIGHTS) -> Model:
    """The model with its weights, in evaluation mode. Weights that you saved yourself load too."""
    with safe_open(path, "numpy") as file:
        if (file.metadata() or {}).get("fingerprint", FINGERPRINT) != FINGERPRINT:
            raise ValueError(f"{path} was converted with another model than {__file__}")
    model = Model()
    with open(path, "rb") as file:
        model.load_state_dict(load_tensors(file.read()))
    return model.eval()'''
_IMPORTS = {
    r"\(NamedTuple\)": "from typing import NamedTuple\n",
    r"(?<![\w.])torch\.": "import torch",
    r"\bF\.": "import torch.nn.functional as F",
    r"\bsafe_open\(": "from safetensors import safe_open",
    r"\bload_tensors\(": "from safetensors.torch import load as load_tensors",
    "": "from torch import Tensor, nn",
}


class Source:
    """A program's classes, from which come both the file and the module in memory."""

    def __init__(self, program: Program) -> None:
        self._program = program
        freeze_untrained(program.graph, program.model)
        graph = prepared(program.graph)
        self._inputs = variable_names([port.name("x") for port in program.inputs], program.input_names)
        self._outputs = [port.name("output") for port in program.outputs]
        named_tuple = bool(program.output_names) and len(program.outputs) > 1
        if program.output_names:
            self._outputs = variable_names(self._outputs, program.output_names)
        writer = Writer(graph, list(program.index_counts()))
        steps = structured(writer.steps(), graph.outputs)
        inputs = dict(zip(graph.inputs, self._inputs))
        self._model = block("Model", "model", steps, inputs, graph.outputs, list(self._checks()), named_tuple)
        classes = Classes(self._model, writer.is_double)
        self._definitions = [*helpers_for("\n".join(classes.sources([]))), *classes.sources(self._docstring())]
        if named_tuple:
            fields = [f"{INDENT}{name}: Tensor" for name in self._outputs]
            self._definitions.insert(-1, "\n".join(["class Output(NamedTuple):", *fields]))

    def text(self, *, with_loader: bool = True) -> str:
        body = "\n\n\n".join([*self._definitions, *[_LOAD] * with_loader])
        statements = re.sub(r'""".*?"""', "", body, flags=re.DOTALL)
        imports = "\n".join(line for pattern, line in _IMPORTS.items() if re.search(pattern, statements))
        constants = [_WEIGHTS.format(self.fingerprint)] if with_loader else []
        return "\n\n".join([_HEADING, imports, *constants]) + f"\n\n\n{body}\n"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and their names, by which the source knows its own file of them."""
        digest = sha256()
        for name, array in self.weights().items():
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:16]

    def weights(self) -> dict[str, np.ndarray[Any, Any]]:
        """The model's `state_dict`."""
        found = {path: elements(tensor) for path, tensor in self._model.tensors().items()}
        for path, member in self._model.walk():
            if isinstance(member, Layer):
                found.update({(*path, name): array for name, array in _extras(member)})
        return {".".join(path): array for path, array in found.items()}

    def places(self) -> dict[str, str]:
        """For each of the weights, the path to the Torch7 layer that it is from."""
        tensors = self._model.tensors().items()
        return {".".join(path): " > ".join(refusal(tensor.scope, "").path) for path, tensor in tensors}

    def shapes_in_torch7(self) -> dict[str, tuple[int, ...]]:
        """For each of the weights that is one of Torch7's tensors, at most reshaped, the shape that it has there."""
        constants = [x for x in self._program.graph.consumers() if isinstance(x, Constant)]
        originals, shapes = {(id(x.scope), x.name): x for x in constants}, {}
        for path, tensor in self._model.tensors().items():
            original = originals.get((id(tensor.scope), tensor.name))  # folding keeps both
            if original is not None and np.array_equal(elements(tensor).ravel(), elements(original).ravel()):
                shapes[".".join(path)] = elements(original).shape
        return shapes

    def module(self) -> Any:
        """The torch.nn.Module in evaluation mode, with a copy of the weights."""
        torch = required("torch", "Exporting to PyTorch")
        with torch.random.fork_rng(devices=[]):  # the layers draw weights that are then overwritten
            model = _imported(self.text(with_loader=False)).Model()
        model.load_state_dict({name: torch.from_numpy(array.copy()) for name, array in self.weights().items()})
        return model.eval()

    def _checks(self) -> Iterator[str]:
        """Refuses another size where one is pinned: the code might run, and give a wrong result."""
        for number, name in enumerate(self._inputs):
            shape = self._program.inputs[number].value.shape
            for axis in self._program.pinned(number) if self._program.dynamic else range(len(shape)):
                yield f"{INDENT * 2}if {name}.shape[{axis}] != {shape[axis]}:"
                yield from wrapped(f'raise ValueError("converted for {name}.shape[{axis}] == {shape[axis]}")', 3)
        names = Names(self._inputs)
        for guard in self._program.guards:
            yield from _guard_lines(guard, self._inputs, names)

    def _docstring(self) -> list[str]:
        program = self._program
        lines = [f'{INDENT}"""The whole network.']
        sections = ("Inputs", self._inputs, program.inputs), ("Outputs", self._outputs, program.outputs)
        for title, names, ports in sections:
            lines += ["", f"{INDENT}{title}:"]
            for name, port in zip(names, ports):
                lines += _paragraph(f"{name}: {program.describe(port)}", INDENT * 2, INDENT * 3)
        lines += ["", f"{INDENT}Notes:"]
        for note in [*program.notes(self._inputs), *training_gaps(program.model, program.recording.parameter_readers)]:
            lines += _paragraph(note, f"{INDENT * 2}- ", f"{INDENT * 2}  ")
        return [*lines, f'{INDENT}"""']


def _guard_lines(guard: Guard, inputs: list[str], names: Names) -> list[str]:
    """Raises an error unless the guard holds. The parts of a long formula get variables."""
    lines = []

    def spelled(formula: Formula) -> Code:
        if isinstance(formula, int):
            return code("{}", formula)
        if isinstance(formula, Length):
            return code(f"{inputs[guard.inputs.index(formula.value)]}.shape[{formula.axis}]")
        whole = binary(spelled(formula.left), formula.operator, spelled(formula.right))
        if len(whole.text()) <= _LONGEST_OPERAND:
            return whole
        variable = names.numbered("tied")
        lines.append(f"{INDENT * 2}{variable} = {whole.text()}")
        return code(variable)

    left, right = spelled(guard.left).text(), spelled(guard.right).text()
    required, refused = ("==", "!=") if guard.equal else ("!=", "==")
    error = f'raise ValueError("sizes are tied: requires {left} {required} {right}")'
    return [*lines, f"{INDENT * 2}if {left} {refused} {right}:", *wrapped(error, 3)]


def _paragraph(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _extras(layer: Layer) -> Iterator[tuple[str, Any]]:
    """The tensors that PyTorch's layer has and Torch7's does not."""
    tensors: dict[str, Any] = dict(layer.members)
    if layer.kind.startswith("nn.BatchNorm") and "running_mean" in tensors:
        yield "num_batches_tracked", np.zeros((), np.int64)
    for name in layer.frozen:
        yield name, np.zeros_like(elements(tensors["bias_ih_l0"]))


def write_pytorch(program: Program, path: Path) -> list[str]:
    if path.suffix != ".py":
        raise ArgumentError(f"the name of a file of PyTorch source must end in .py, got {path.name}")
    source = Source(program)
    write_safetensors(source.weights(), path.with_suffix(".safetensors"), source.fingerprint)
    path.write_text(source.text(), encoding="utf-8", newline="\n")
    return training_gaps(program.model, program.recording.parameter_readers)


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
