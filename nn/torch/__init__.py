"""Torch7's tensor library, for porting Lua line by line. Dimensions and indices count from 1."""

from typing import TYPE_CHECKING

from nn.ops import threads
from nn.torch.construction import *
from nn.torch.indexing import *
from nn.torch.lapack import *
from nn.torch.layout import *
from nn.torch.linalg import *
from nn.torch.pointwise import *
from nn.torch.reductions import *
from nn.torch.sampling import *
from nn.torch.storage import *
from nn.torch.tensors import *
from nn.torch.timer import *
from nn.torch.types import *

if TYPE_CHECKING:  # `nn.io` binds these, since they read and write the file format.
    from nn.io import load as load
    from nn.io import save as save
    from nn.io.building import Generator as Generator
    from nn.io.memory import MemoryFile as MemoryFile
    from nn.io.memory import deserializeFromStorage as deserializeFromStorage
    from nn.io.memory import serializeToStorage as serializeToStorage
    from nn.io.serialization import deserialize as deserialize
    from nn.io.serialization import serialize as serialize


def setnumthreads(count: int) -> None:
    """Limits the threads that kernels use. The host program's own BLAS settings are left as they were.

    Args:
        count: How many there are at most.
    """
    threads.set_thread_count(count)


def getnumthreads() -> int:
    """How many threads the kernels may use."""
    return threads.thread_count()


_PYTORCH_NAMES = {
    "tensor": "torch.Tensor(list), or torch.as_tensor(array)",
    "from_numpy": "torch.as_tensor(array)",
    "arange": "torch.range(first, last), which includes the last",
    "manual_seed": "torch.manualSeed(seed)",
    "matmul": "a @ b",
    "stack": "torch.cat([x.unsqueeze(dim) for x in tensors], dim)",
    "zeros_like": "x.clone().zero()",
    "ones_like": "x.clone().fill(1)",
}

if not TYPE_CHECKING:  # to a type checker, a misspelt name stays an error
    __all__ = [name for name, value in globals().items() if callable(value)]
    __all__ += ["Generator", "MemoryFile", "load", "save"]
    __all__ += ["deserialize", "deserializeFromStorage", "serialize", "serializeToStorage"]

    def __getattr__(name):
        advice = f", since it is Torch7's library; write {_PYTORCH_NAMES[name]}" if name in _PYTORCH_NAMES else ""
        raise AttributeError(f"module 'nn.torch' has no attribute {name!r}{advice}")
