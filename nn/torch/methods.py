"""The operations as a tensor's methods, and as Python's operators."""

from __future__ import annotations

import dis
import sys
import warnings
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

from nn.errors import ShapeError
from nn.ops.sizes import describe
from nn.torch import construction, indexing, linalg, pointwise, reductions, sampling
from nn.torch.arguments import is_tensor_like, usable
from nn.torch.operation import Elementwise

if TYPE_CHECKING:
    from nn.torch.tensors import Tensor, TensorOrNumber

_PRODUCTS: dict[tuple[int, int], Any] = {(1, 1): linalg.dot, (2, 1): linalg.mv, (2, 2): linalg.mm}


class Methods(indexing.Indexing):
    """Each operation's decorator says whether its method works in place or gives a new tensor.

    Operators have Lua's meaning. Each gives a new tensor, so `x += 1` leaves the old x as it was. `==` is identity;
    `equal` and `eq` compare elements.
    """

    _field: str | None = None
    """The field in which a module holds this tensor as a parameter or its gradient."""
    _tied = False
    """Whether `getParameters` or `share` has made this tensor one memory with another of a model's."""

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
    clshift = pointwise.clshift
    cmax = pointwise.cmax
    cmin = pointwise.cmin
    cmod = pointwise.cmod
    cmul = pointwise.cmul
    cos = pointwise.cos
    cosh = pointwise.cosh
    cpow = pointwise.cpow
    cremainder = pointwise.cremainder
    crshift = pointwise.crshift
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
    lshift = pointwise.lshift
    lt = pointwise.lt
    mod = pointwise.mod
    mul = pointwise.mul
    ne = pointwise.ne
    neg = pointwise.neg
    pow = pointwise.pow
    remainder = pointwise.remainder
    round = pointwise.round
    rshift = pointwise.rshift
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
    bhistc = reductions.bhistc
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
    mode = reductions.mode
    norm = reductions.norm
    prod = reductions.prod
    renorm = reductions.renorm
    sort = reductions.sort
    std = reductions.std
    sum = reductions.sum
    topk = reductions.topk
    trace = reductions.trace
    var = reductions.var

    addbmm = linalg.addbmm
    addmm = linalg.addmm
    addmv = linalg.addmv
    addr = linalg.addr
    baddbmm = linalg.baddbmm
    bmm = linalg.bmm
    conv2 = linalg.conv2
    conv3 = linalg.conv3
    cross = linalg.cross
    dot = linalg.dot
    ger = linalg.ger
    match = linalg.match
    mm = linalg.mm
    mv = linalg.mv
    xcorr2 = linalg.xcorr2
    xcorr3 = linalg.xcorr3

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

    gather = indexing.gather
    index = indexing.index
    indexAdd = indexing.indexAdd
    indexCopy = indexing.indexCopy
    indexFill = indexing.indexFill
    maskedCopy = indexing.maskedCopy
    maskedFill = indexing.maskedFill
    maskedSelect = indexing.maskedSelect
    nonzero = indexing.nonzero
    scatter = indexing.scatter

    bernoulli = sampling.bernoulli
    cauchy = sampling.cauchy
    exponential = sampling.exponential
    geometric = sampling.geometric
    logNormal = sampling.logNormal
    multinomial = sampling.multinomial
    normal = sampling.normal
    rand = sampling.rand
    randn = sampling.randn
    randperm = sampling.randperm
    random = cast(Elementwise, sampling.random)
    uniform = sampling.uniform

    def __add__(self, other: Any) -> Tensor:
        return pointwise.add(self, other)

    def __sub__(self, other: Any) -> Tensor:
        return pointwise.csub(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return pointwise.neg(self).add(other)

    def __neg__(self) -> Tensor:
        return pointwise.neg(self)

    def __mul__(self, other: Any) -> TensorOrNumber:
        """Scales by a number. With a tensor it is the matrix product; `cmul` multiplies elements."""
        return self @ other if is_tensor_like(other) else cast("TensorOrNumber", pointwise.mul(self, other))

    def __matmul__(self, other: Any) -> TensorOrNumber:
        other = usable(other)
        product = _PRODUCTS.get((self.dim(), other.dim()))
        if product is None:
            raise ShapeError(
                f"{describe(self.shape)} and {describe(other.shape)} have no matrix product; cmul multiplies elements"
            )
        return cast("TensorOrNumber", product(self, other))

    def __rmul__(self, other: Any) -> Tensor:
        return pointwise.mul(self, other)

    def __truediv__(self, other: Any) -> Tensor:
        return pointwise.div(self, other)

    def __mod__(self, other: Any) -> Tensor:
        return pointwise.remainder(self, other)

    def __pow__(self, other: Any) -> Tensor:
        return pointwise.pow(self, other)

    __radd__ = __add__

    def __iadd__(self, other: Any) -> Tensor:
        return self._rebound(self + other, "+=", "x.add(y)")

    def __isub__(self, other: Any) -> Tensor:
        return self._rebound(self - other, "-=", "x.csub(y)")

    def __imul__(self, other: Any) -> Tensor:
        return self._rebound(self * other, "*=", "x.copy(x * y)" if is_tensor_like(other) else "x.mul(y)")

    def __imatmul__(self, other: Any) -> Tensor:
        return self._rebound(self @ other, "@=", "x.copy(x @ y)")

    def __itruediv__(self, other: Any) -> Tensor:
        return self._rebound(self / other, "/=", "x.div(y)")

    def __imod__(self, other: Any) -> Tensor:
        return self._rebound(self % other, "%=", "x.remainder(y)")

    def __ipow__(self, other: Any) -> Tensor:
        return self._rebound(self**other, "**=", "x.pow(y)")

    def _rebound(self, result: Tensor, operator: str, in_place: str) -> Tensor:
        """The result of an augmented assignment, with a warning if a model goes on using this tensor instead."""
        if self._tied or (self._field is not None and not _stores_field(sys._getframe(2), self._field)):
            warnings.warn(
                f"`x {operator} y` makes a new tensor, as in Lua, and leaves the model's own memory as it was; "
                f"to change that, write `{in_place}`",
                stacklevel=3,
            )
        return result


def _stores_field(frame: FrameType, field: str) -> bool:
    """Whether the frame's augmented assignment is to `layer.field` or `layer["field"]`, which the layer then uses."""
    following = (step for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti)
    store = next((step for step in following if step.opname.startswith("STORE_")), None)
    if store is None:
        return False
    if store.opname == "STORE_SUBSCR":
        return field in frame.f_code.co_consts
    return store.opname == "STORE_ATTR" and store.argval == field
