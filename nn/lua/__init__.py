"""Runs a project's own Lua, its classes and its model definitions, on this package. It needs the `lua` extra."""

from nn.lua.bridge import LuaError, LuaValue
from nn.lua.project import Project, build

__all__ = ["LuaError", "LuaValue", "Project", "build"]
