"""The operations, as methods."""

from __future__ import annotations

from nn.torch import blas, construction, pointwise, random, reductions, selection
from nn.torch.indexing import Indexing


class Maths(Indexing):
    """Each operation's decorator says whether its method works in place or gives a new tensor."""

    abs = pointwise.abs
    acos = pointwise.acos
    add = pointwise.add
    addcdiv = pointwise.addcdiv
    addcmul = pointwise.addcmul
    asin = pointwise.asin
    atan = pointwise.atan
    atan2 = pointwise.atan2
    bitand = pointwise.bitand
    bitor = pointwise.bitor
    bitxor = pointwise.bitxor
    cbitand = pointwise.cbitand
    cbitor = pointwise.cbitor
    cbitxor = pointwise.cbitxor
    cdiv = pointwise.cdiv
    ceil = pointwise.ceil
    cfmod = pointwise.cfmod
    cinv = pointwise.cinv
    clamp = pointwise.clamp
    cmax = pointwise.cmax
    cmin = pointwise.cmin
    cmod = pointwise.cmod
    cmul = pointwise.cmul
    cos = pointwise.cos
    cosh = pointwise.cosh
    cpow = pointwise.cpow
    cremainder = pointwise.cremainder
    csub = pointwise.csub
    div = pointwise.div
    eq = pointwise.eq
    exp = pointwise.exp
    floor = pointwise.floor
    fmod = pointwise.fmod
    frac = pointwise.frac
    ge = pointwise.ge
    gt = pointwise.gt
    le = pointwise.le
    lerp = pointwise.lerp
    log = pointwise.log
    log1p = pointwise.log1p
    lt = pointwise.lt
    mod = pointwise.mod
    mul = pointwise.mul
    ne = pointwise.ne
    neg = pointwise.neg
    pow = pointwise.pow
    remainder = pointwise.remainder
    round = pointwise.round
    rsqrt = pointwise.rsqrt
    sigmoid = pointwise.sigmoid
    sign = pointwise.sign
    sin = pointwise.sin
    sinh = pointwise.sinh
    sqrt = pointwise.sqrt
    tan = pointwise.tan
    tanh = pointwise.tanh
    trunc = pointwise.trunc

    all = reductions.all
    any = reductions.any
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    dist = reductions.dist
    equal = reductions.equal
    histc = reductions.histc
    kthvalue = reductions.kthvalue
    max = reductions.max
    mean = reductions.mean
    median = reductions.median
    min = reductions.min
    norm = reductions.norm
    prod = reductions.prod
    renorm = reductions.renorm
    sort = reductions.sort
    std = reductions.std
    sum = reductions.sum
    topk = reductions.topk
    trace = reductions.trace
    var = reductions.var

    addbmm = blas.addbmm
    addmm = blas.addmm
    addmv = blas.addmv
    addr = blas.addr
    baddbmm = blas.baddbmm
    bmm = blas.bmm
    cross = blas.cross
    dot = blas.dot
    ger = blas.ger
    mm = blas.mm
    mv = blas.mv

    cat = construction.cat
    diag = construction.diag
    eye = construction.eye
    linspace = construction.linspace
    logspace = construction.logspace
    ones = construction.ones
    range = construction.range
    repeatTensor = construction.repeatTensor
    reshape = construction.reshape
    tril = construction.tril
    triu = construction.triu
    zeros = construction.zeros

    gather = selection.gather
    index = selection.index
    indexAdd = selection.indexAdd
    indexCopy = selection.indexCopy
    indexFill = selection.indexFill
    maskedCopy = selection.maskedCopy
    maskedFill = selection.maskedFill
    maskedSelect = selection.maskedSelect
    nonzero = selection.nonzero
    scatter = selection.scatter

    bernoulli = random.bernoulli
    cauchy = random.cauchy
    exponential = random.exponential
    geometric = random.geometric
    logNormal = random.logNormal
    multinomial = random.multinomial
    normal = random.normal
    rand = random.rand
    randn = random.randn
    randperm = random.randperm
    uniform = random.uniform
    random = random.random
