"""Lua's questions about the class of a value."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping
from typing import Any

from nn.torch.storage import Storage
from nn.torch.tensor import Tensor
from nn.torch.types import is_number

_LUA_TYPES = {"nil": builtins.type(None), "boolean": bool, "string": (str, bytes), "table": (list, tuple, Mapping)}


def typename(value: Any) -> str | None:
    """The name of a Torch7 class, such as "torch.FloatTensor" or "nn.Linear", or None for any other value."""
    if isinstance(value, (Tensor, Storage)):
        return str(value.type())
    return str(value.typename()) if hasattr(builtins.type(value), "typename") else None


def type(value: Any) -> str:
    """As `typename`, or else what Lua's own `type` says."""
    if name := typename(value):
        return name
    if is_number(value):
        return "number"
    plain = (name for name, classes in _LUA_TYPES.items() if isinstance(value, classes))  # type: ignore[arg-type]
    return next(plain, "function" if callable(value) else "userdata")


def isTypeOf(value: Any, wanted: str | builtins.type[Any]) -> bool:
    """Whether `value` is of a class or derives from it. A name is a regular expression, such as "torch.*Tensor"."""
    if not isinstance(wanted, str):
        return isinstance(value, wanted)
    names = [typename(value), *(vars(cls).get("lua_name") for cls in builtins.type(value).__mro__)]
    matches = (re.search(wanted, name) for name in names if name)
    # As in Lua, a plain name must match the whole: "nn.Max" is not a type of nn.Maxout.
    return any(match and (match[0] != wanted or match.string == wanted) for match in matches)
