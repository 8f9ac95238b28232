"""nngraph: networks as graphs of modules."""

from nn.graph.adapters import JustElement, JustTable, ModuleFromCriterion
from nn.graph.gmodule import gModule
from nn.graph.node import Node, nest

__all__ = ["JustElement", "JustTable", "ModuleFromCriterion", "Node", "gModule", "nest"]
