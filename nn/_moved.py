"""Keeps old pickles loading: a pickle names the module that its class lived in, and some of those have moved."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# A module of an earlier release, and the one that offers its classes now.
MOVED: dict[str, str] = {
    "nn.core.criterion": "nn.core",
    "nn.contrib.cudnn.convolution": "nn.contrib.cudnn.windowed",
    "nn.contrib.cudnn.criteria": "nn.contrib.cudnn.activation",
    "nn.contrib.cudnn.normalization": "nn.contrib.cudnn.windowed",
    "nn.contrib.cudnn.pooling": "nn.contrib.cudnn.windowed",
    "nn.contrib.deepmask": "nn.contrib.inn",
    "nn.contrib.dpnn.blocks": "nn.contrib.dpnn",
    "nn.contrib.dpnn.layers": "nn.contrib.dpnn",
    "nn.contrib.dqn": "nn.contrib.legacy",
    "nn.contrib.fast_neural_style": "nn.contrib.style_transfer",
    "nn.contrib.recurrent.rnn.bidirectional": "nn.contrib.recurrent.rnn.sequencers",
    "nn.contrib.recurrent.rnn.masking": "nn.contrib.recurrent.rnn.layers",
    "nn.contrib.recurrent.rnn.parts": "nn.contrib.recurrent.rnn.layers",
    "nn.contrib.recurrent.rnn.recurrent": "nn.contrib.recurrent.rnn.feedback",
    "nn.contrib.recurrent.rnn.whole": "nn.contrib.recurrent.rnn.fused",
    "nn.contrib.removed": "nn.contrib.legacy",
    "nn.contrib.texture_nets": "nn.contrib.style_transfer",
    "nn.criteria.classes": "nn.criteria.classification",
    "nn.criteria.pairs": "nn.criteria.embedding",
    "nn.export.pytorch.running": "nn.export.pytorch.source",
    "nn.modules.containers.concat": "nn.modules.containers.branches",
    "nn.modules.containers.map_table": "nn.modules.containers.branches",
    "nn.modules.containers.monitors": "nn.modules.containers.decorators",
    "nn.modules.containers.placement": "nn.modules.containers.decorators",
    "nn.modules.simple.extremes": "nn.modules.simple.reductions",
    "nn.modules.simple.index_linear": "nn.modules.simple.sparse",
    "nn.modules.simple.maxout": "nn.modules.simple.composed",
    "nn.modules.simple.normalize": "nn.modules.simple.reductions",
    "nn.modules.simple.padding": "nn.modules.simple.slicing",
    "nn.modules.simple.passing": "nn.modules.simple.identity",
    "nn.modules.simple.selection": "nn.modules.simple.slicing",
    "nn.modules.simple.sparse_linear": "nn.modules.simple.sparse",
    "nn.modules.simple.sums": "nn.modules.simple.reductions",
    "nn.modules.simple.templates": "nn.modules.simple.distance",
    "nn.modules.table.criterion_table": "nn.modules.table.distances",
    "nn.modules.table.joining": "nn.modules.table.structure",
    "nn.modules.table.products": "nn.modules.table.arithmetic",
    "nn.modules.transfer.gated": "nn.modules.transfer.softmax",
    "nn.modules.windowed.batch_norm": "nn.modules.windowed.normalization",
    "nn.modules.windowed.local_convolution": "nn.modules.windowed.spatial_convolution",
    "nn.modules.windowed.local_norm": "nn.modules.windowed.normalization",
    "nn.modules.windowed.lp_pooling": "nn.modules.windowed.pooling",
    "nn.modules.windowed.padding": "nn.modules.windowed.resizing",
    "nn.modules.windowed.region_pooling": "nn.modules.windowed.adaptive_pooling",
    "nn.modules.windowed.softmax": "nn.modules.transfer.softmax",
    "nn.modules.windowed.subsampling": "nn.modules.windowed.pooling",
    "nn.modules.windowed.temporal_convolution": "nn.modules.windowed.convolution",
    "nn.modules.windowed.upsampling": "nn.modules.windowed.resizing",
    "nn.modules.windowed.volumetric_convolution": "nn.modules.windowed.convolution",
    "nn.inspection.text": "nn.inspection.report",
    "nn.io.loading": "nn.io.serialization",
    "nn.io.plugins": "nn.io.extras",
    "nn.io.saving": "nn.io.serialization",
    "nn.io.tds": "nn.io.building",
    "nn.t7.layouts": "nn.t7.encoding",
    "nn.testing.folders": "nn.testing.reference",
    "nn.testing.script": "nn.testing.reference",
    "nn.torch.tensor": "nn.torch.tensors",
}  # fmt: skip


class _Finder:
    """The import system asks this for the modules that it has not found."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


sys.meta_path.append(_Finder())
