"""Loading and saving: plain values to modules and back."""

from nn import torch
from nn.io.building import load
from nn.io.saving import save, serialize

__all__ = ["load", "save"]

vars(torch).update(load=load, save=save, serialize=serialize, deserialize=lambda data, mode=None: load(data))
