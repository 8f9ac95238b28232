"""Loading and saving: plain values to modules and back."""

from nn import torch
from nn.io.building import Generator
from nn.io.memory import MemoryFile, deserializeFromStorage, serializeToStorage
from nn.io.networks import find_networks, pick_network
from nn.io.serialization import deserialize, load, save, serialize

__all__ = ["find_networks", "load", "pick_network", "save"]

# Lua keeps these in `torch`, which here lies below the modules that they build.
vars(torch).update(load=load, save=save, serialize=serialize, deserialize=deserialize)
vars(torch).update(serializeToStorage=serializeToStorage, deserializeFromStorage=deserializeFromStorage)
vars(torch).update(Generator=Generator, MemoryFile=MemoryFile)
