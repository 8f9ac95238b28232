"""Where the host may wait for the GPU, and why. docs/gpu.md lists the same for users."""

from tests.support.fake_cupy import gpu

WAITS = {
    "nn.ops.indexing.zero_based": "checks indices and labels, which CuPy would wrap around",
    "nn.ops.indexing.segment_of_rows": "checks the lengths of sparse samples",
    "nn.ops.indexing.rounds": "the repeats among IndexLinear's keys decide how many steps it takes",
    "nn.ops.elementwise.cast": "Copy and DontCast move data to the host when asked to",
    "nn.contrib.recurrent.rnn.criteria": "MaskZeroCriterion leaves out the blank rows",
    "nn.contrib.reinforce": "a reward and an entropy are Python numbers",
    "nn.torch.sampling.multinomial": "ReinforceCategorical draws on the host",
    "nn.contrib.nce.compute": "NCEModule checks whether Z is yet to be estimated",
    "nn.criteria": "a loss is a Python number",
    "nn.graph.adapters.updateGradInput": "scales a criterion's gradient by a Python number",
    "nn.modules.containers.decorators.recursiveIsNaN": "NaN raises an error",
    "nn.modules.simple.sparse": "sparse updates",
    "nn.modules.simple.lookup.accGradParameters": "counts indices for scaleGradByFreq",
    "nn.modules.simple.identity.updateOutput": "L1Penalty's loss is a Python number",
    "nn.modules.simple.slicing": "the size of MaskedSelect's output depends on the mask",
    "nn.ops.indexing.masked": "the same, going forward",
    "nn.modules.simple.distance.compute": "Kmeans' loss is a Python number",
    "nn.modules.table.distances.signs_with_random_ties": "draws a random number for each tie",
    "nn.modules.table.structure.updateOutput": "SplitTable makes Python numbers of a vector",
    "nn.modules.transfer.elementwise.compute": "RReLU draws a random number for each negative element",
    "nn.modules.windowed.map_convolution._table": "reads the connection table",
}


def assert_no_hidden_waits():
    places = {place for place in gpu.synchronisations if place.startswith("nn.")}
    hidden = {place for place in places if not place.startswith(tuple(WAITS))}
    assert not hidden, f"{hidden} made the host wait for the GPU"
