"""The source of what PyTorch lacks. A generated file gets only the definitions that it uses."""

from __future__ import annotations

import re

_UNSCALED_DROPOUT = '''
class UnscaledDropout{0}(nn.Dropout{0}):
    """Keeps the scale in training, and multiplies by 1 - p in evaluation."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.p)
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


def run_rnn(x, h, weight_ih, weight_hh, bias_ih, bias_hh, activation):
    """nn.RNN as a function of its weights. Returns each step's h, and the last."""
    outputs = []
    for drive in F.linear(x, weight_ih, bias_ih):
        h = activation(drive + F.linear(h, weight_hh, bias_hh))
        outputs.append(h)
    return torch.stack(outputs), h


def run_lstm(x, h, c, weight_ih, weight_hh, bias_ih, bias_hh):
    """nn.LSTM as a function of its weights. Returns each step's h, and the last h, c."""
    outputs = []
    for drive in F.linear(x, weight_ih, bias_ih):
        i, f, g, o = (drive + F.linear(h, weight_hh, bias_hh)).chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs), h, c


def run_peephole_lstm(x, h, c, weight_ih, weight_hh, bias, peepholes):
    """An LSTM whose gates also see the cell. Returns each step's h, and the last h, c."""
    to_i, to_f, to_o = peepholes.chunk(3)
    outputs = []
    for drive in F.linear(x, weight_ih, bias):
        i, f, g, o = (drive + F.linear(h, weight_hh)).chunk(4, dim=1)
        c = (f + to_f * c).sigmoid() * c + (i + to_i * c).sigmoid() * g.tanh()
        h = (o + to_o * c).sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs), h, c


def run_gru(x, h, weight_ih, weight_hh, bias_ih, bias_hh):
    """nn.GRU as a function of its weights. Returns each step's h, and the last."""
    outputs = []
    for drive in F.linear(x, weight_ih, bias_ih):
        x_r, x_z, x_n = drive.chunk(3, dim=1)
        h_r, h_z, h_n = F.linear(h, weight_hh, bias_hh).chunk(3, dim=1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        h = (1 - z) * torch.tanh(x_n + r * h_n) + z * h
        outputs.append(h)
    return torch.stack(outputs), h


def run_reset_first_gru(x, h, weight_ih, weight_hh, bias_ih, bias_hh):
    """A GRU that resets h before its weights, where nn.GRU does so after them."""
    w_r, w_z, w_n = weight_hh.chunk(3)
    outputs = []
    for drive in F.linear(x, weight_ih, bias_ih + (0 if bias_hh is None else bias_hh)):
        x_r, x_z, x_n = drive.chunk(3, dim=1)
        r, z = torch.sigmoid(x_r + h @ w_r.T), torch.sigmoid(x_z + h @ w_z.T)
        h = (1 - z) * torch.tanh(x_n + (r * h) @ w_n.T) + z * h
        outputs.append(h)
    return torch.stack(outputs), h


class ResetFirstGRU(nn.GRU):
    """One layer of Torch7's GRU, with the parameters and the interface of nn.GRU."""

    def forward(self, x: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if self.batch_first else x
        h = x.new_zeros(x.shape[1], self.hidden_size) if h is None else h[0]
        y, h = run_reset_first_gru(x, h, *self.all_weights[0])
        return y.transpose(0, 1) if self.batch_first else y, h[None]
'''

_DEFINITIONS = [*map(_UNSCALED_DROPOUT.format, ("", "2d", "3d")), *_OTHERS.split("\n\n\n")]
HELPERS = {re.findall(r"\w+", source)[1]: source.strip() for source in _DEFINITIONS}


def helpers_for(source: str) -> list[str]:
    """The definitions that some source needs. One may use another that comes before it."""
    found: list[str] = []
    for name, definition in reversed(HELPERS.items()):
        if any(re.search(rf"(?<![\w.]){name}[(.]", text) for text in (source, *found)):
            found.insert(0, definition)
    return found
