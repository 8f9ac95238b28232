"""Comparison with what Lua computed: capture once in Torch7, then find the first layer that differs."""

from nn.testing.compare import Difference, Tolerance
from nn.testing.gradients import gradcheck
from nn.testing.reference import capture_script, find_captures, parametrize_captures
from nn.testing.report import Report, Row
from nn.testing.verifying import assert_matches, verify

__all__ = [
    "Difference",
    "Report",
    "Row",
    "Tolerance",
    "assert_matches",
    "capture_script",
    "find_captures",
    "gradcheck",
    "parametrize_captures",
    "verify",
]
