"""Runs a recorded graph of fixed shapes, fused and on the fastest kernels at hand. Nothing here knows an nn class."""

from nn.engine.plan import Explanation, Plan, Timing

__all__ = ["Explanation", "Plan", "Timing"]
