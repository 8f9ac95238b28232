"""Torch7's tensor library, for porting Lua line by line. Dimensions and indices count from 1."""

from typing import TYPE_CHECKING

from nn.ops import threads
from nn.torch.construction import cat as cat
from nn.torch.construction import diag as diag
from nn.torch.construction import eye as eye
from nn.torch.construction import linspace as linspace
from nn.torch.construction import logspace as logspace
from nn.torch.construction import ones as ones
from nn.torch.construction import range as range
from nn.torch.construction import repeatTensor as repeatTensor
from nn.torch.construction import reshape as reshape
from nn.torch.construction import tril as tril
from nn.torch.construction import triu as triu
from nn.torch.construction import zeros as zeros
from nn.torch.indexing import gather as gather
from nn.torch.indexing import index as index
from nn.torch.indexing import indexAdd as indexAdd
from nn.torch.indexing import indexCopy as indexCopy
from nn.torch.indexing import indexFill as indexFill
from nn.torch.indexing import maskedCopy as maskedCopy
from nn.torch.indexing import maskedFill as maskedFill
from nn.torch.indexing import maskedSelect as maskedSelect
from nn.torch.indexing import nonzero as nonzero
from nn.torch.indexing import scatter as scatter
from nn.torch.lapack import eig as eig
from nn.torch.lapack import gels as gels
from nn.torch.lapack import geqrf as geqrf
from nn.torch.lapack import gesv as gesv
from nn.torch.lapack import inverse as inverse
from nn.torch.lapack import orgqr as orgqr
from nn.torch.lapack import ormqr as ormqr
from nn.torch.lapack import potrf as potrf
from nn.torch.lapack import potri as potri
from nn.torch.lapack import potrs as potrs
from nn.torch.lapack import pstrf as pstrf
from nn.torch.lapack import qr as qr
from nn.torch.lapack import svd as svd
from nn.torch.lapack import symeig as symeig
from nn.torch.lapack import trtrs as trtrs
from nn.torch.layout import as_tensor as as_tensor
from nn.torch.linalg import addbmm as addbmm
from nn.torch.linalg import addmm as addmm
from nn.torch.linalg import addmv as addmv
from nn.torch.linalg import addr as addr
from nn.torch.linalg import baddbmm as baddbmm
from nn.torch.linalg import bmm as bmm
from nn.torch.linalg import conv2 as conv2
from nn.torch.linalg import conv3 as conv3
from nn.torch.linalg import cross as cross
from nn.torch.linalg import dot as dot
from nn.torch.linalg import ger as ger
from nn.torch.linalg import match as match
from nn.torch.linalg import mm as mm
from nn.torch.linalg import mv as mv
from nn.torch.linalg import xcorr2 as xcorr2
from nn.torch.linalg import xcorr3 as xcorr3
from nn.torch.pointwise import abs as abs
from nn.torch.pointwise import acos as acos
from nn.torch.pointwise import add as add
from nn.torch.pointwise import addcdiv as addcdiv
from nn.torch.pointwise import addcmul as addcmul
from nn.torch.pointwise import asin as asin
from nn.torch.pointwise import atan as atan
from nn.torch.pointwise import atan2 as atan2
from nn.torch.pointwise import bitand as bitand
from nn.torch.pointwise import bitor as bitor
from nn.torch.pointwise import bitxor as bitxor
from nn.torch.pointwise import cbitand as cbitand
from nn.torch.pointwise import cbitor as cbitor
from nn.torch.pointwise import cbitxor as cbitxor
from nn.torch.pointwise import cdiv as cdiv
from nn.torch.pointwise import ceil as ceil
from nn.torch.pointwise import cfmod as cfmod
from nn.torch.pointwise import cinv as cinv
from nn.torch.pointwise import clamp as clamp
from nn.torch.pointwise import clshift as clshift
from nn.torch.pointwise import cmax as cmax
from nn.torch.pointwise import cmin as cmin
from nn.torch.pointwise import cmod as cmod
from nn.torch.pointwise import cmul as cmul
from nn.torch.pointwise import cos as cos
from nn.torch.pointwise import cosh as cosh
from nn.torch.pointwise import cpow as cpow
from nn.torch.pointwise import cremainder as cremainder
from nn.torch.pointwise import crshift as crshift
from nn.torch.pointwise import csub as csub
from nn.torch.pointwise import div as div
from nn.torch.pointwise import eq as eq
from nn.torch.pointwise import exp as exp
from nn.torch.pointwise import floor as floor
from nn.torch.pointwise import fmod as fmod
from nn.torch.pointwise import frac as frac
from nn.torch.pointwise import ge as ge
from nn.torch.pointwise import gt as gt
from nn.torch.pointwise import le as le
from nn.torch.pointwise import lerp as lerp
from nn.torch.pointwise import log as log
from nn.torch.pointwise import log1p as log1p
from nn.torch.pointwise import lshift as lshift
from nn.torch.pointwise import lt as lt
from nn.torch.pointwise import mod as mod
from nn.torch.pointwise import mul as mul
from nn.torch.pointwise import ne as ne
from nn.torch.pointwise import neg as neg
from nn.torch.pointwise import pow as pow
from nn.torch.pointwise import remainder as remainder
from nn.torch.pointwise import round as round
from nn.torch.pointwise import rshift as rshift
from nn.torch.pointwise import rsqrt as rsqrt
from nn.torch.pointwise import sigmoid as sigmoid
from nn.torch.pointwise import sign as sign
from nn.torch.pointwise import sin as sin
from nn.torch.pointwise import sinh as sinh
from nn.torch.pointwise import sqrt as sqrt
from nn.torch.pointwise import tan as tan
from nn.torch.pointwise import tanh as tanh
from nn.torch.pointwise import trunc as trunc
from nn.torch.reductions import all as all
from nn.torch.reductions import any as any
from nn.torch.reductions import bhistc as bhistc
from nn.torch.reductions import cumprod as cumprod
from nn.torch.reductions import cumsum as cumsum
from nn.torch.reductions import dist as dist
from nn.torch.reductions import equal as equal
from nn.torch.reductions import histc as histc
from nn.torch.reductions import kthvalue as kthvalue
from nn.torch.reductions import max as max
from nn.torch.reductions import mean as mean
from nn.torch.reductions import median as median
from nn.torch.reductions import min as min
from nn.torch.reductions import mode as mode
from nn.torch.reductions import norm as norm
from nn.torch.reductions import prod as prod
from nn.torch.reductions import renorm as renorm
from nn.torch.reductions import sort as sort
from nn.torch.reductions import std as std
from nn.torch.reductions import sum as sum
from nn.torch.reductions import topk as topk
from nn.torch.reductions import trace as trace
from nn.torch.reductions import var as var
from nn.torch.sampling import bernoulli as bernoulli
from nn.torch.sampling import cauchy as cauchy
from nn.torch.sampling import exponential as exponential
from nn.torch.sampling import geometric as geometric
from nn.torch.sampling import getRNGState as getRNGState
from nn.torch.sampling import initialSeed as initialSeed
from nn.torch.sampling import logNormal as logNormal
from nn.torch.sampling import manualSeed as manualSeed
from nn.torch.sampling import multinomial as multinomial
from nn.torch.sampling import normal as normal
from nn.torch.sampling import rand as rand
from nn.torch.sampling import randn as randn
from nn.torch.sampling import random as random
from nn.torch.sampling import randperm as randperm
from nn.torch.sampling import seed as seed
from nn.torch.sampling import setRNGState as setRNGState
from nn.torch.sampling import uniform as uniform
from nn.torch.storage import ByteStorage as ByteStorage
from nn.torch.storage import CharStorage as CharStorage
from nn.torch.storage import CudaByteStorage as CudaByteStorage
from nn.torch.storage import CudaCharStorage as CudaCharStorage
from nn.torch.storage import CudaDoubleStorage as CudaDoubleStorage
from nn.torch.storage import CudaHalfStorage as CudaHalfStorage
from nn.torch.storage import CudaIntStorage as CudaIntStorage
from nn.torch.storage import CudaLongStorage as CudaLongStorage
from nn.torch.storage import CudaShortStorage as CudaShortStorage
from nn.torch.storage import CudaStorage as CudaStorage
from nn.torch.storage import DoubleStorage as DoubleStorage
from nn.torch.storage import FloatStorage as FloatStorage
from nn.torch.storage import HalfStorage as HalfStorage
from nn.torch.storage import IntStorage as IntStorage
from nn.torch.storage import LongStorage as LongStorage
from nn.torch.storage import ShortStorage as ShortStorage
from nn.torch.storage import Storage as Storage
from nn.torch.storage import isStorage as isStorage
from nn.torch.tensors import ByteTensor as ByteTensor
from nn.torch.tensors import CharTensor as CharTensor
from nn.torch.tensors import CudaByteTensor as CudaByteTensor
from nn.torch.tensors import CudaCharTensor as CudaCharTensor
from nn.torch.tensors import CudaDoubleTensor as CudaDoubleTensor
from nn.torch.tensors import CudaHalfTensor as CudaHalfTensor
from nn.torch.tensors import CudaIntTensor as CudaIntTensor
from nn.torch.tensors import CudaLongTensor as CudaLongTensor
from nn.torch.tensors import CudaShortTensor as CudaShortTensor
from nn.torch.tensors import CudaTensor as CudaTensor
from nn.torch.tensors import DoubleTensor as DoubleTensor
from nn.torch.tensors import FloatTensor as FloatTensor
from nn.torch.tensors import HalfTensor as HalfTensor
from nn.torch.tensors import IntTensor as IntTensor
from nn.torch.tensors import LongTensor as LongTensor
from nn.torch.tensors import ShortTensor as ShortTensor
from nn.torch.tensors import Tensor as Tensor
from nn.torch.tensors import chunk as chunk
from nn.torch.tensors import expand as expand
from nn.torch.tensors import expandAs as expandAs
from nn.torch.tensors import fill as fill
from nn.torch.tensors import isTensor as isTensor
from nn.torch.tensors import isTypeOf as isTypeOf
from nn.torch.tensors import numel as numel
from nn.torch.tensors import permute as permute
from nn.torch.tensors import split as split
from nn.torch.tensors import squeeze as squeeze
from nn.torch.tensors import totable as totable
from nn.torch.tensors import type as type
from nn.torch.tensors import typename as typename
from nn.torch.tensors import view as view
from nn.torch.tensors import viewAs as viewAs
from nn.torch.tensors import zero as zero
from nn.torch.types import getdefaulttensortype as getdefaulttensortype
from nn.torch.types import setdefaulttensortype as setdefaulttensortype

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
