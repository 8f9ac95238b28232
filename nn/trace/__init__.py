"""A graph of ops, its recorder and its rewriter. Nothing here knows an nn class."""

from nn.trace.cell import Cell
from nn.trace.graph import Graph, Node, Scope
from nn.trace.placeholder import Constant, Placeholder
from nn.trace.recorder import Recorder, recording
from nn.trace.size import Assumptions, Dimension, Quotient, Size

__all__ = [
    "Assumptions",
    "Cell",
    "Constant",
    "Dimension",
    "Graph",
    "Node",
    "Placeholder",
    "Quotient",
    "Recorder",
    "Scope",
    "Size",
    "recording",
]
