"""What the benchmark runs: networks with random weights, three published ones, and Max on three shapes."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nn
from utils.benchmark import networks


class Workload(NamedTuple):
    """A model and the shape of its input, which is noise, or else indices up to `words`."""

    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    words: int = 0

    def build(self) -> nn.Module:
        nn.torch.setdefaulttensortype("torch.FloatTensor")
        nn.torch.manualSeed(1)
        return self.make().evaluate()

    def input(self) -> np.ndarray:
        random = np.random.default_rng(0)
        return random.integers(1, self.words, self.shape) if self.words else random.standard_normal(self.shape, "f")


CLASSICS = {
    "resnet50": Workload(networks.resnet50, (1, 3, 224, 224)),
    "vgg16": Workload(networks.vgg16, (1, 3, 224, 224)),
    "waifu2x": Workload(networks.waifu2x, (1, 3, 256, 256)),
    "dcgan": Workload(networks.dcgan, (16, 100, 1, 1)),
}
EVERYDAY = {
    "alexnet": Workload(networks.alexnet, (1, 3, 227, 227)),
    "densenet": Workload(networks.densenet, (1, 3, 224, 224)),
    "face": Workload(networks.face, (1, 3, 96, 96)),
    "hourglass": Workload(networks.hourglass, (1, 3, 256, 256)),
    "maxout": Workload(networks.maxout, (128, 784)),
    "style": Workload(networks.style, (1, 3, 256, 256)),
    "text": Workload(networks.text, (8, 1014, 70)),
    "unet": Workload(networks.unet, (1, 3, 256, 256)),
    "video": Workload(networks.video, (1, 3, 16, 112, 112)),
}
WORKLOADS = {
    **CLASSICS,
    **EVERYDAY,
    "max-inner": Workload(lambda: nn.Max(3), (64, 512, 512)),
    "max-outer": Workload(lambda: nn.Max(2), (64, 512, 512)),
    "max-pieces": Workload(lambda: nn.Max(2), (2048, 4, 2048)),
    "maxout-train": EVERYDAY["maxout"],
    "tiny-layers": Workload(networks.tiny_layers, (1, 32)),
}


def published(folder: Path | None) -> dict[str, Workload]:
    """The three published models, from the folder that holds them. There are none without it."""
    if folder is None:
        return {}

    def language_model() -> nn.Module:
        model = nn.load(folder / "torchrnn_placenames.t7")["model"].float()
        model.resetStates()
        return model

    return {
        "enet": Workload(lambda: nn.load(folder / "enet.t7").float(), (1, 3, 256, 512)),
        "texture_nets": Workload(lambda: nn.load(folder / "texturenets_starry.t7").float(), (1, 3, 256, 256)),
        "torch-rnn": Workload(language_model, (16, 100), words=20),
    }
