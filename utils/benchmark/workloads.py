"""The speed workloads: well-known networks at full size with random weights, and Max on three shapes."""

from collections.abc import Callable
from typing import NamedTuple

import nn

Conv, Norm = nn.SpatialConvolution, nn.SpatialBatchNormalization


def chain(*modules: nn.Module) -> nn.Sequential:
    net = nn.Sequential()
    for module in modules:
        net.add(module)
    return net


def bottleneck(width: int, n: int, stride: int, projects: bool) -> nn.Module:
    body = chain(
        *(Conv(width, n, 1, 1), Norm(n), nn.ReLU(True)),
        *(Conv(n, n, 3, 3, stride, stride, 1, 1), Norm(n), nn.ReLU(True)),
        *(Conv(n, 4 * n, 1, 1), Norm(4 * n)),
    )
    skip = chain(Conv(width, 4 * n, 1, 1, stride, stride), Norm(4 * n)) if projects else nn.Identity()
    return chain(nn.ConcatTable().add(body).add(skip), nn.CAddTable(True), nn.ReLU(True))


def resnet50() -> nn.Module:
    net, width = (
        chain(Conv(3, 64, 7, 7, 2, 2, 3, 3), Norm(64), nn.ReLU(True), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)),
        64,
    )
    for n, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(count):
            net.add(bottleneck(width, n, 2 if block == 0 and n > 64 else 1, block == 0))
            width = 4 * n
    return (
        net.add(nn.SpatialAveragePooling(7, 7, 1, 1)).add(nn.View(2048).setNumInputDims(3)).add(nn.Linear(2048, 1000))
    )


def vgg16() -> nn.Module:
    net, width = chain(), 3
    for n in 64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512:
        if n:
            net.add(Conv(width, n, 3, 3, 1, 1, 1, 1)).add(nn.ReLU(True))
            width = n
        else:
            net.add(nn.SpatialMaxPooling(2, 2, 2, 2))
    return net


def waifu2x() -> nn.Module:
    net, width = chain(), 3
    for n in 32, 32, 64, 64, 128, 128:
        net.add(Conv(width, n, 3, 3)).add(nn.ReLU(True))
        width = n
    return net.add(Conv(128, 3, 3, 3))


def dcgan() -> nn.Module:
    net = chain(nn.SpatialFullConvolution(100, 512, 4, 4), Norm(512), nn.ReLU(True))
    for n in 256, 128, 64:
        net.add(nn.SpatialFullConvolution(2 * n, n, 4, 4, 2, 2, 1, 1)).add(Norm(n)).add(nn.ReLU(True))
    return net.add(nn.SpatialFullConvolution(64, 3, 4, 4, 2, 2, 1, 1)).add(nn.Tanh())


def maxout() -> nn.Module:
    return chain(nn.Maxout(784, 240, 5), nn.Maxout(240, 240, 5), nn.Linear(240, 10), nn.LogSoftMax())


def tiny_layers() -> nn.Module:
    return chain(*[module for _ in range(50) for module in (nn.Linear(32, 32), nn.Tanh())])


class Workload(NamedTuple):
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]

    def build(self) -> nn.Module:
        nn.torch.setdefaulttensortype("torch.FloatTensor")
        nn.torch.manualSeed(1)
        return self.make().evaluate()


NETWORKS = ("resnet50", "vgg16", "waifu2x", "dcgan")
WORKLOADS = {
    "resnet50": Workload(resnet50, (1, 3, 224, 224)),
    "vgg16": Workload(vgg16, (1, 3, 224, 224)),
    "waifu2x": Workload(waifu2x, (1, 3, 256, 256)),
    "dcgan": Workload(dcgan, (16, 100, 1, 1)),
    "max-inner": Workload(lambda: nn.Max(3), (64, 512, 512)),
    "max-outer": Workload(lambda: nn.Max(2), (64, 512, 512)),
    "max-pieces": Workload(lambda: nn.Max(2), (2048, 4, 2048)),
    "maxout-train": Workload(maxout, (128, 784)),
    "tiny-layers": Workload(tiny_layers, (1, 32)),
}
