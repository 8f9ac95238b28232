"""The Lua script that makes captures."""

from __future__ import annotations

from importlib.resources import files


def capture_script() -> str:
    """The text of capture.lua, to be run where Torch7 lives."""
    return files("nn.testing").joinpath("capture.lua").read_text(encoding="utf-8")
