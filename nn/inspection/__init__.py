"""What a file holds, and whether it can run."""

from nn.inspection.report import Entry, Layer, Network, Obstacle, Report, Upgrade
from nn.inspection.survey import inspect
from nn.inspection.text import as_text

__all__ = ["Entry", "Layer", "Network", "Obstacle", "Report", "Upgrade", "as_text", "inspect"]
