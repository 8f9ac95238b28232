"""Convolution of an image, and Gaussian kernels for it."""

from __future__ import annotations

from itertools import product

import numpy as np

from nn.errors import ArgumentError, ShapeError
from nn.image.pixels import Pixels, choice, delivered, elements, finite, image_function, pixels_of, stored, working_type
from nn.ops.sizes import describe
from nn.torch import Tensor, as_tensor
from nn.torch.layout import TensorLike


@image_function(tensors=2)
def convolve(src: TensorLike, kernel: TensorLike, mode: str = "valid") -> Pixels:
    """Each channel convolved with a kernel, which is flipped as in mathematics.

    Args:
        src: The image. Sums have its type, so that those of bytes wrap around.
        kernel: A matrix, or one for each channel.
        mode: "valid" where the kernel lies inside the image, "full" where they overlap, or "same" for the middle of
            that, in the image's size.
    """
    image = pixels_of(src)
    taps = elements(kernel).astype(image.dtype)
    if taps.ndim < 2 or taps.shape[:-2] not in ((), image.shape[:-2]):
        raise ShapeError(
            f"a kernel for {describe(image.shape)} is a matrix, or one for each channel, got {describe(taps.shape)}"
        )
    if choice("mode", mode, ("valid", "full", "same")) != "valid":
        margins = [(size - 1, size - 1) if mode == "full" else (size // 2, (size - 1) // 2) for size in taps.shape[-2:]]
        image = np.pad(image, [(0, 0)] * (image.ndim - 2) + margins)
    height, width = (image.shape[axis] - taps.shape[axis] + 1 for axis in (-2, -1))
    if min(height, width) < 1:
        raise ShapeError(f"the kernel, of {describe(taps.shape)}, is larger than the image, of {describe(image.shape)}")
    result = np.zeros((*image.shape[:-2], height, width), image.dtype)
    columns = range(taps.shape[-1])
    for y, x in product(range(taps.shape[-2]), columns if mode == "valid" else columns[::-1]):  # as TH sums them
        result += taps[..., -1 - y, -1 - x, None, None] * image[..., y : y + height, x : x + width]
    return result


def gaussian(
    size: int = 3,
    sigma: float = 0.25,
    amplitude: float = 1,
    normalize: bool = False,
    width: int | None = None,
    height: int | None = None,
    sigma_horz: float | None = None,
    sigma_vert: float | None = None,
    mean_horz: float = 0.5,
    mean_vert: float = 0.5,
    tensor: TensorLike | None = None,
) -> Tensor:
    """A Gaussian kernel of height x width, in the default type.

    Args:
        size: The width and the height.
        sigma: The standard deviation, as a share of the size.
        amplitude: The value at the centre.
        normalize: Whether to divide by the sum.
        width, height: In place of `size`.
        sigma_horz, sigma_vert: In place of `sigma`.
        mean_horz, mean_vert: Where the centre is, as a share of the size.
        tensor: A matrix to fill, which decides the size and the type.
    """
    kernel = _blank(tensor, size if height is None else height, size if width is None else width)
    real = working_type(kernel.kind.dtype)
    y = _deviations(kernel.shape[0], mean_vert, sigma if sigma_vert is None else sigma_vert, real)[:, None]
    x = _deviations(kernel.shape[1], mean_horz, sigma if sigma_horz is None else sigma_horz, real)
    values = stored(real(amplitude) * np.exp(-0.5 * (x * x + y * y).astype(np.float64)), kernel.kind.dtype)
    if normalize:
        values = (values * (1 / values.cumsum(dtype=real)[-1])).astype(values.dtype)  # summed in order
    return delivered(values, kernel)


def gaussian1D(
    size: int = 3,
    sigma: float = 0.25,
    amplitude: float = 1,
    normalize: bool = False,
    mean: float = 0.5,
    tensor: TensorLike | None = None,
) -> Tensor:
    """A Gaussian kernel of one dimension, in the default type.

    Args:
        size: Its length.
        sigma, amplitude, normalize: As for `gaussian`.
        mean: Where the centre is, as a share of the size.
        tensor: A vector to fill, which decides the size and the type.
    """
    kernel = _blank(tensor, size)
    kernel.copy(amplitude * np.exp(-0.5 * _deviations(kernel.shape[0], mean, sigma, np.float64) ** 2))
    return kernel.div(kernel.sum()) if normalize else kernel


def _blank(tensor: TensorLike | None, *sizes: int) -> Tensor:
    if tensor is None and min(finite("size", size) for size in sizes) < 1:
        raise ArgumentError(f"a kernel's size must be at least 1, got {describe(sizes)}")
    kernel = Tensor(sizes) if tensor is None else as_tensor(tensor)
    if kernel.dim() != len(sizes):
        raise ShapeError(f"the tensor to fill must have {len(sizes)} dimensions, got {describe(kernel.shape)}")
    return kernel


def _deviations(size: int, mean: float, sigma: float, real: type) -> Pixels:
    """How many standard deviations each place is from the centre."""
    if finite("sigma", sigma) == 0:
        raise ArgumentError("sigma cannot be 0")
    centre, spread = real(mean) * real(size) + real(0.5), real(sigma) * real(size)
    deviations: Pixels = (np.arange(1, size + 1, dtype=real) - centre) * (real(1) / spread)
    return deviations
