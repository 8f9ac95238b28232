"""Well-known kinds of network, at full size."""

from itertools import pairwise

import nn

Conv, Full, Norm = nn.SpatialConvolution, nn.SpatialFullConvolution, nn.SpatialBatchNormalization
Pool = nn.SpatialMaxPooling


def holding(container: nn.Container, *modules: nn.Module) -> nn.Container:
    for module in modules:
        container.add(module)
    return container


def chain(*modules: nn.Module) -> nn.Container:
    return holding(nn.Sequential(), *modules)


def relu() -> nn.Module:
    return nn.ReLU(True)


def unit(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return chain(Conv(inputs, outputs, side, side, stride, stride, side // 2, side // 2), Norm(outputs), relu())


def added(a: nn.Module, b: nn.Module | None = None) -> nn.Module:
    return chain(holding(nn.ConcatTable(), a, nn.Identity() if b is None else b), nn.CAddTable())


def flattened(size: int) -> nn.Module:
    return nn.View(size).setNumInputDims(3)


def bottleneck(width: int, n: int, stride: int, projects: bool) -> nn.Module:
    body = chain(
        *(Conv(width, n, 1, 1), Norm(n), relu()),
        *(Conv(n, n, 3, 3, stride, stride, 1, 1), Norm(n), relu()),
        *(Conv(n, 4 * n, 1, 1), Norm(4 * n)),
    )
    skip = chain(Conv(width, 4 * n, 1, 1, stride, stride), Norm(4 * n)) if projects else nn.Identity()
    return chain(nn.ConcatTable().add(body).add(skip), nn.CAddTable(True), relu())


def resnet50() -> nn.Module:
    net, width = chain(Conv(3, 64, 7, 7, 2, 2, 3, 3), Norm(64), relu(), Pool(3, 3, 2, 2, 1, 1)), 64
    for n, count in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(count):
            net.add(bottleneck(width, n, 2 if block == 0 and n > 64 else 1, block == 0))
            width = 4 * n
    return holding(net, nn.SpatialAveragePooling(7, 7, 1, 1), flattened(2048), nn.Linear(2048, 1000))


def vgg16() -> nn.Module:
    net, width = chain(), 3
    for n in 64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512:
        if n:
            net.add(Conv(width, n, 3, 3, 1, 1, 1, 1)).add(relu())
            width = n
        else:
            net.add(Pool(2, 2, 2, 2))
    return net


def waifu2x() -> nn.Module:
    net, width = chain(), 3
    for n in 32, 32, 64, 64, 128, 128:
        net.add(Conv(width, n, 3, 3)).add(relu())
        width = n
    return net.add(Conv(128, 3, 3, 3))


def dcgan() -> nn.Module:
    net = chain(Full(100, 512, 4, 4), Norm(512), relu())
    for n in 256, 128, 64:
        net.add(Full(2 * n, n, 4, 4, 2, 2, 1, 1)).add(Norm(n)).add(relu())
    return net.add(Full(64, 3, 4, 4, 2, 2, 1, 1)).add(nn.Tanh())


def alexnet() -> nn.Module:
    return chain(
        *(Conv(3, 96, 11, 11, 4, 4), relu(), nn.SpatialCrossMapLRN(5), Pool(3, 3, 2, 2)),
        *(Conv(96, 256, 5, 5, 1, 1, 2, 2), relu(), nn.SpatialCrossMapLRN(5), Pool(3, 3, 2, 2)),
        *(Conv(256, 384, 3, 3, 1, 1, 1, 1), relu(), Conv(384, 384, 3, 3, 1, 1, 1, 1), relu()),
        *(Conv(384, 256, 3, 3, 1, 1, 1, 1), relu(), Pool(3, 3, 2, 2), flattened(9216)),
        *(nn.Linear(9216, 4096), relu(), nn.Linear(4096, 4096), relu(), nn.Linear(4096, 1000), nn.SoftMax()),
    )


def face() -> nn.Module:
    """Inception blocks with L2 pooling, as in OpenFace."""

    def block(inputs: int, a: int, b: int, c: int, d: int) -> nn.Module:
        return holding(
            nn.DepthConcat(2),
            unit(inputs, a, 1),
            chain(unit(inputs, b * 3 // 4, 1), unit(b * 3 // 4, b, 3)),
            chain(unit(inputs, c // 2, 1), unit(c // 2, c, 5)),
            chain(nn.SpatialLPPooling(inputs, 2, 3, 3, 1, 1), unit(inputs, d, 1)),
        )

    def halve() -> nn.Module:
        return Pool(3, 3, 2, 2, 1, 1)

    return chain(
        *(unit(3, 64, 7, 2), halve(), nn.SpatialCrossMapLRN(5)),
        *(unit(64, 64, 1), unit(64, 192, 3), nn.SpatialCrossMapLRN(5), halve()),
        *(block(192, 64, 128, 32, 32), block(256, 64, 128, 64, 64), halve()),
        *(block(320, 256, 192, 64, 128), halve(), block(640, 256, 384, 32, 96)),
        *(nn.SpatialAveragePooling(3, 3), flattened(768), nn.Linear(768, 128), nn.Normalize(2)),
    )


def style() -> nn.Module:
    def padded() -> nn.Module:
        return chain(nn.SpatialReflectionPadding(1, 1, 1, 1), Conv(128, 128, 3, 3), Norm(128))

    return chain(
        *(unit(3, 32, 9), unit(32, 64, 3, 2), unit(64, 128, 3, 2)),
        *[added(chain(padded(), relu(), padded())) for _ in range(5)],
        *[chain(Full(2 * n, n, 3, 3, 2, 2, 1, 1, 1, 1), Norm(n), relu()) for n in (64, 32)],
        *(Conv(32, 3, 9, 9, 1, 1, 4, 4), nn.Tanh(), nn.MulConstant(150)),
    )


def unet() -> nn.Module:
    widths, input = [64, 128, 256, *[512] * 5], nn.Identity()()
    down = [Conv(3, 64, 4, 4, 2, 2, 1, 1)(input)]
    for width, n in pairwise(widths):
        down.append(chain(nn.LeakyReLU(0.2), Conv(width, n, 4, 4, 2, 2, 1, 1), Norm(n))(down[-1]))
    up, width = down.pop(), 512
    for n in widths[-2::-1]:
        up = nn.JoinTable(2)([chain(nn.ReLU(), Full(width, n, 4, 4, 2, 2, 1, 1), Norm(n))(up), down.pop()])
        width = 2 * n
    return nn.gModule([input], [chain(nn.ReLU(), Full(width, 3, 4, 4, 2, 2, 1, 1), nn.Tanh())(up)])


def hourglass() -> nn.Module:
    def residual() -> nn.Module:
        return added(chain(Norm(256), relu(), unit(256, 128, 1), unit(128, 128, 3), Conv(128, 256, 1, 1)))

    def level(depth: int) -> nn.Module:
        inner = level(depth - 1) if depth > 1 else residual()
        lower = chain(Pool(2, 2, 2, 2), residual(), inner, residual(), nn.SpatialUpSamplingNearest(2))
        return added(residual(), lower)

    return chain(unit(3, 64, 7, 2), Pool(2, 2, 2, 2), unit(64, 256, 1), level(4), level(4), Conv(256, 16, 1, 1))


def densenet() -> nn.Module:
    net, width = chain(unit(3, 64, 7, 2), Pool(3, 3, 2, 2, 1, 1)), 64
    for stage, count in enumerate([6, 12, 24, 16]):
        if stage:
            holding(net, Norm(width), relu(), Conv(width, width // 2, 1, 1), nn.SpatialAveragePooling(2, 2, 2, 2))
            width //= 2
        for _ in range(count):
            grown = chain(Norm(width), relu(), unit(width, 128, 1), Conv(128, 32, 3, 3, 1, 1, 1, 1))
            net.add(holding(nn.Concat(2), nn.Identity(), grown))
            width += 32
    return holding(net, Norm(width), relu(), nn.SpatialAveragePooling(7, 7), flattened(width), nn.Linear(width, 1000))


def video() -> nn.Module:
    net = chain()
    for width, n in pairwise([3, 32, 64, 128, 128]):
        holding(net, nn.VolumetricConvolution(width, n, 3, 3, 3, 1, 1, 1, 1, 1, 1), relu())
        net.add(nn.VolumetricMaxPooling(2, 2, 2))
    return net


def text() -> nn.Module:
    net = chain()
    for place, length in enumerate([7, 7, 3, 3, 3, 3]):
        holding(net, nn.TemporalConvolution(256 if place else 70, 256, length), nn.Threshold())
        if place in (0, 1, 5):
            net.add(nn.TemporalMaxPooling(3, 3))
    return holding(net, nn.Max(2), nn.Linear(256, 14), nn.LogSoftMax())


def maxout() -> nn.Module:
    return chain(nn.Maxout(784, 240, 5), nn.Maxout(240, 240, 5), nn.Linear(240, 10), nn.LogSoftMax())


def tiny_layers() -> nn.Module:
    return chain(*[module for _ in range(50) for module in (nn.Linear(32, 32), nn.Tanh())])
