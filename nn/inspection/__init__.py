"""What a file holds, whether it can run, and how it differs from another."""

from nn.inspection.differences import Change, Diff, diff
from nn.inspection.inventory import Summary, as_table, inspect_many
from nn.inspection.page import as_html
from nn.inspection.report import Report, as_text
from nn.inspection.survey import inspect

__all__ = ["Change", "Diff", "Report", "Summary", "as_html", "as_table", "as_text", "diff", "inspect", "inspect_many"]
