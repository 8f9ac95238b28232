"""What a file holds, and whether it can run."""

from nn.inspection.report import Report
from nn.inspection.survey import inspect
from nn.inspection.text import as_text

__all__ = ["Report", "as_text", "inspect"]
