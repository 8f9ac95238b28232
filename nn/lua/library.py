"""This package's classes and functions, as Lua calls them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import cache, partial
from inspect import Parameter, getattr_static, signature
from itertools import zip_longest
from typing import Any

from nn import catalogue, image, torch, utils
from nn.core import Container, Criterion, Module, TorchObject
from nn.core.objects import CLASSES
from nn.errors import Error
from nn.lua.bridge import Copying
from nn.lua.tables import is_method
from nn.lua.thnn import kernels, old_kernels, run_as
from nn.ops.backend import namespace_on
from nn.torch import Storage, Tensor
from nn.torch.types import KINDS_BY_CLASS, default_kind

NAMESPACES = ("nn", "nngraph", "graph", "cudnn", "inn", "w2nn", "image")
PACKAGES = (*NAMESPACES, "torch", "cunn", "dpnn", "rnn", "nnx", "stn", "torch-rnn")
"""What `require` finds built in."""
PASSES = ("forward", "backward", "backwardUpdate", "updateOutput", "updateGradInput")
"""The methods whose one result may be a table, which Python may give as a tuple."""

_WRITE_FILES = ("save", "saveobj", "DiskFile", "PipeFile")
_FOR_PYTHON = {
    "assign", "axis", "borrowed", "deferred", "detach", "export", "holding", "layout", "memory", "numpy", "of", "over",
    "snapshot", "unsqueeze", "writable",
}  # fmt: skip
_CASTS = {"float": "Float", "double": "Double", "cuda": "Cuda"}
_OPERATORS = {
    "__add__": operator.add,
    "__sub__": operator.sub,
    "__mul__": operator.mul,
    "__div__": operator.truediv,
    "__mod__": operator.mod,
    "__pow__": operator.pow,
    "__unm__": operator.neg,
}


def has_gpu() -> bool:
    try:
        namespace_on("cuda")
    except Error:
        return False
    return True


def available_type(name: Any) -> Any:
    """The name of a tensor or storage class. Without a GPU a Cuda type is its CPU twin, as when a file is loaded."""
    kind = KINDS_BY_CLASS.get(name)
    if kind is None or kind.device == "cpu" or has_gpu():
        return name
    return kind.on_host().tensor_name if name == kind.tensor_name else kind.on_host().storage_name


# Names


def _torch_member(name: str) -> Any:
    is_offered = name in vars(torch)["__all__"] and name not in (*_WRITE_FILES, "as_tensor")
    return getattr(torch, name) if is_offered else None


def find_class(name: str) -> type | None:
    """The built-in class that Lua knows by a name."""
    package, _, member = available_type(name).rpartition(".")
    if name in ("torch.Tensor", "torch.Storage"):
        return default_kind().tensor if member == "Tensor" else default_kind().storage
    if package == "torch":
        found = _torch_member(member)
    elif package == "nn":
        found = {"Module": Module, "Container": Container, "Criterion": Criterion}.get(member)
        found = found or getattr(catalogue, member, None)
    else:
        found = next(iter(CLASSES.get(name, ())), None)
    is_torch7s = isinstance(found, type) and (package != "nn" or name_of(found).startswith("nn."))
    return found if is_torch7s else None


def find_member(name: str) -> Any:
    """The built-in function or table that Lua knows by a name."""
    package, _, member = name.rpartition(".")
    if package == "torch" and _torch_member(member):
        return _TORCH.get(member) or Copying(_trimmed, getattr(torch, member))
    if package == "image" and member in image.__all__ and not re.search("load|save|compress|getSize", member):
        return Copying(_with_named_arguments, getattr(image, member))
    if name == "nn.utils":
        return {name: _lenient(getattr(utils, name)) for name in utils.__all__} | {"recursiveType": _recursive_type}
    if name in ("nn.Jacobian", "nn.SparseJacobian", "nn.tables"):
        source = getattr(catalogue, member)
        names = ("full", "oneToOne", "random") if member == "tables" else [n for n in dir(source) if n.isalnum()]
        return {name: _lenient(getattr(source, name)) for name in names}
    return _OTHERS.get(name)


def _with_named_arguments(function: Callable[..., Any], *arguments: Any) -> Any:
    """Lua's `image.gaussian{size = 7}`."""
    is_named = len(arguments) == 1 and isinstance(arguments[0], dict)
    return function(**arguments[0]) if is_named else _trimmed(function, *arguments)


def _recursive_type(value: Any, name: str, cache: Any = None) -> Any:
    return (utils.recursiveType(value, available_type(name), _tensor_cache(cache)),)


def _keep_classes(model: Module, *_: Any) -> Module:
    """cudnn.convert, which changes how a model is computed and not what."""
    return model


def _deserialize(data: str, *options: Any) -> Any:
    return torch.deserialize(data.encode("utf-8", "surrogateescape"), *options)


def _into_table(method: str, *arguments: Any) -> Any:
    """`torch.split` or `torch.chunk`, which may be given the table to fill."""
    result, (tensor, *rest) = (arguments[0], arguments[1:]) if isinstance(arguments[0], list) else ([], arguments)
    result[:] = _send(method, tensor, *rest)
    return result


_TORCH = {name: partial(_into_table, name) for name in ("split", "chunk")} | {
    "serialize": lambda *arguments: torch.serialize(*arguments),
    "deserialize": _deserialize,
}
_OTHERS = {
    "nngraph.nest": catalogue.nest,
    "nngraph.annotateNodes": lambda: None,  # it names nodes for drawing
    "torch.setheaptracking": lambda _: None,
    "nngraph.setDebug": lambda _: None,
    "cudnn.convert": _keep_classes,
    "cudnn.version": 5105,  # definitions choose layers by it
}


# Methods


def parent_of(cls: type) -> type | None:
    return next((base for base in cls.__mro__[1:] if vars(base).get("lua_name")), None)


def name_of(cls: type) -> str:
    return (getattr(cls, "lua_name", None) or cls.__name__) if issubclass(cls, TorchObject) else f"torch.{cls.__name__}"


def methods_of(cls: type) -> dict[str, Any]:
    """The members of a built-in class's table in Lua, without those that it inherits."""
    if not issubclass(cls, TorchObject):
        return _userdata_methods(cls)
    parent = parent_of(cls)
    names = {name: name for name in dir(cls) if is_method(cls, name)}
    names |= {"__init": "__init__", "__tostring__": "__str__", "__unm__": "__neg__"}
    methods: dict[str, Any] = {
        lua_name: _method(cls, name)
        for lua_name, name in names.items()
        if hasattr(cls, name) and (name == "__init__" or getattr(cls, name) is not getattr(parent, name, None))
    }
    if cls in (Module, Criterion):
        methods |= {name: partial(_cast, f"torch.{kind}Tensor") for name, kind in _CASTS.items()}
        methods["__call__"] = lambda self, *inputs: self(*inputs)
    if cls in (Module, Criterion, catalogue.Node):
        methods["__sub__"] = lambda inputs, module: module(inputs)
    if getattr(cls, "parameter_names", None) != getattr(parent, "parameter_names", None):
        methods["parameters"] = _method(cls, "parameters")  # in Lua it has its own, which a patch to Module spares
    if hasattr(cls, "nDim"):
        methods["nDim"] = cls.nDim
    return methods


def _method(cls: type, name: str) -> Callable[..., Any]:
    """A method of exactly this class, as `parent.updateOutput` must be."""
    function = _lenient(getattr(cls, name))
    if isinstance(getattr_static(cls, name), staticmethod):
        return function

    def method(self: Any, *arguments: Any) -> Any:
        if name == "type" and arguments:
            arguments = available_type(arguments[0]), _tensor_cache(*arguments[1:2])
        result = function(self, *arguments) if isinstance(self, cls) else run_as(cls, self, function, *arguments)
        if name == "parameters" and not result[0] and not issubclass(cls, Container):
            return ()
        return (result,) if name in PASSES else result

    return method


def _cast(name: str, component: Any, cache: Any = None) -> Any:
    return component.type(available_type(name), _tensor_cache(cache))


def _tensor_cache(cache: Any = None) -> Any:
    """Lua's `{}` arrives as a list, which then holds the dict that the casts share."""
    if not isinstance(cache, list):
        return cache
    if not cache:
        cache.append({})
    return cache[0]


def _userdata_methods(cls: type) -> dict[str, Any]:
    """A tensor's, a storage's or a file's. They are looked up on the object, which may be a recording's stand-in."""
    is_data = issubclass(cls, (Tensor, Storage))
    wrap = Copying if is_data else partial
    names = [name for name in dir(cls) if name.isalnum() and callable(getattr(cls, name, None))]
    names = [name for name in names if name not in _FOR_PYTHON]
    methods: dict[str, Any] = {name: wrap(_send, name) for name in names}
    methods |= {"new": wrap(_trimmed, cls), "__tostring__": partial(str)}
    if is_data:
        methods["type"] = lambda self, name=None: self.type(available_type(name))
        methods["__len__"] = operator.methodcaller("size")
    if issubclass(cls, Tensor):
        methods |= _OPERATORS | {"cdata": lambda self: self, "isTensor": torch.isTensor}
        methods |= {"THNN": kernels(), "nn": old_kernels()}
        for name in filter(lambda name: name.startswith("cuda"), names):
            methods[name] = partial(lambda kind, self: self.type(available_type(kind)), f"torch.C{name[1:]}Tensor")
    return methods


def _send(name: str, self: Any, *arguments: Any) -> Any:
    return _trimmed(getattr(self, name), *arguments)


def _trimmed(function: Callable[..., Any], *arguments: Any) -> Any:
    while arguments and arguments[-1] is None:
        arguments = arguments[:-1]
    return function(*arguments)


def _lenient(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that, as Lua's do, ignores further arguments and takes nil for one that is not given."""

    def call(*given: Any) -> Any:
        named, takes_more = _parameters(function)
        arguments = [_argument(*pair) for pair in zip_longest(named, given[: len(named)])]
        return _trimmed(partial(function, *arguments), *given[len(named) :] if takes_more else ())

    return call


@cache
def _parameters(function: Callable[..., Any]) -> tuple[list[Parameter], bool]:
    listed = signature(function).parameters.values()
    takes_more = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in listed)
    named = [parameter for parameter in listed if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    return named, takes_more and function is not object.__init__


def _argument(parameter: Parameter, value: Any) -> Any:
    if value is None:
        return None if parameter.default is Parameter.empty else parameter.default
    if parameter.annotation in ("bool", "bool | None"):
        return value is not False  # 0 is true in Lua
    return value
