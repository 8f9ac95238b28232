"""The source of what PyTorch lacks. A generated file gets only the definitions that it uses."""

from __future__ import annotations

import re

_UNSCALED_DROPOUT = '''
class UnscaledDropout{0}(nn.Dropout{0}):
    """Keeps the scale in training, and multiplies by 1 - p in evaluation."""

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout{0}(x, self.p, self.training) * (1 - self.p)
'''

_OTHERS = '''
def safe_sqrt(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, and not an infinite one."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def absolute(x: Tensor) -> Tensor:
    """abs, with Torch7's slope of 1 at 0."""
    return torch.where(x >= 0, x, -x)


def clamp_straight_through(x: Tensor, low: float, high: float) -> Tensor:
    """clamp, but the gradient passes where x is out of range too."""
    y = x.clone()
    y.detach().clamp_(low, high)
    return y


class ScaleGradient(torch.autograd.Function):
    """Hands on its input, and multiplies the gradient by a factor."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


def normalize_channels(x, mean, variance, weight, bias, eps):
    """Batch norm's formula, for statistics that are given."""
    y = (x.movedim(1, -1) - mean) / torch.sqrt(variance + eps)
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return y.movedim(-1, 1)


def segment_sum(x: Tensor, lengths: Tensor) -> Tensor:
    """Row i of the result adds up the next lengths[i] rows of x."""
    rows = torch.repeat_interleave(lengths.long())
    return x.new_zeros(len(lengths), *x.shape[1:]).index_add(0, rows, x)


def max_unpool(x: Tensor, indices: Tensor, size: tuple[int, ...]) -> Tensor:
    """Maps of zeros, but for each element of x at its index."""
    maps = x.new_zeros(*x.shape[:2], *size).flatten(2)
    return maps.scatter(2, indices.flatten(2), x.flatten(2)).unflatten(2, size)


def adaptive_max_pool(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Torch7 finds the regions in float32, so some are larger than PyTorch's."""
    for dim in reversed(range(2, x.dim())):
        count = size[dim - 2]
        edges = torch.arange(count + 1, dtype=torch.float32) / count * x.shape[dim]
        starts, ends = edges[:-1].floor(), edges[1:].ceil()
        regions = [x.narrow(dim, int(a), int(b - a)) for a, b in zip(starts, ends)]
        x = torch.stack([region.max(dim).values for region in regions], dim)
    return x


def resize_linear(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Linear interpolation with the corners aligned, and Torch7's float32 weights."""
    for dim in reversed(range(2, x.dim())):
        count, last = size[dim - 2], x.shape[dim] - 1
        step = torch.tensor(last, dtype=torch.float32) / max(count - 1, 1)
        points = torch.arange(count, dtype=torch.float32, device=x.device) * step
        lower, weight = points.long(), points.frac().to(x.dtype)
        x = x.movedim(dim, -1)
        x = torch.lerp(x[..., lower], x[..., (lower + 1).clamp(max=last)], weight)
        x = x.movedim(-1, dim)
    return x


def with_weights(layer: nn.Module, **weights: Tensor):
    """A recurrent layer as a function, for weights that are computed."""
    weights.setdefault("bias_hh_l0", torch.zeros_like(weights["bias_ih_l0"]))
    return lambda *inputs: torch.func.functional_call(layer, weights, inputs)


def run_masked(layer, x: Tensor, is_blank: Tensor, state=None):
    """Runs a recurrent layer, and clears its output and state at each blank step."""
    outputs = []
    for step, blank in zip(x.split(1), is_blank):
        y, state = layer(step, state)
        outputs.append(y.masked_fill(blank, 0))
        if isinstance(state, tuple):
            state = tuple(part.masked_fill(blank, 0) for part in state)
        else:
            state = state.masked_fill(blank, 0)
    return torch.cat(outputs), state


class PeepholeLSTM(nn.LSTM):
    """One layer of an LSTM whose gates i, f and o also see the cell."""

    def __init__(self, input_size, hidden_size, device=None, dtype=None):
        super().__init__(input_size, hidden_size, device=device, dtype=dtype)
        self.peepholes = nn.Parameter(self.bias_ih_l0.new_zeros(3 * hidden_size))

    def forward(self, x: Tensor, state=None):
        zeros = x.new_zeros(x.shape[1], self.hidden_size)
        h, c = (zeros, zeros) if state is None else (state[0][0], state[1][0])
        to_i, to_f, to_o = self.peepholes.chunk(3)
        outputs = []
        for drive in F.linear(x, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0):
            i, f, g, o = (drive + F.linear(h, self.weight_hh_l0)).chunk(4, dim=1)
            c = (f + to_f * c).sigmoid() * c + (i + to_i * c).sigmoid() * g.tanh()
            h = (o + to_o * c).sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs), (h[None], c[None])


class ResetFirstGRU(nn.GRU):
    """One layer of Torch7's GRU, which resets h before its weights and not after."""

    def forward(self, x: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if self.batch_first else x
        h = x.new_zeros(x.shape[1], self.hidden_size) if h is None else h[0]
        w_r, w_z, w_n = self.weight_hh_l0.chunk(3)
        outputs = []
        for drive in F.linear(x, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0):
            x_r, x_z, x_n = drive.chunk(3, dim=1)
            r, z = torch.sigmoid(x_r + h @ w_r.T), torch.sigmoid(x_z + h @ w_z.T)
            h = (1 - z) * torch.tanh(x_n + (r * h) @ w_n.T) + z * h
            outputs.append(h)
        return torch.stack(outputs, dim=1 if self.batch_first else 0), h[None]
'''

_DEFINITIONS = [*map(_UNSCALED_DROPOUT.format, ("", "2d", "3d")), *_OTHERS.split("\n\n\n")]
HELPERS = {re.findall(r"\w+", source)[1]: source.strip() for source in _DEFINITIONS}


def helpers_for(source: str) -> list[str]:
    """The definitions that some source needs."""
    return [definition for name, definition in HELPERS.items() if re.search(rf"(?<![\w.]){name}\b", source)]
