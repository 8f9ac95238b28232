"""What a file holds, and whether it can run."""

from nn.inspection.report import Report, as_text
from nn.inspection.survey import inspect

__all__ = ["Report", "as_text", "inspect"]
