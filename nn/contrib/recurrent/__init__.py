"""Recurrent layers from the rnn package, torch-rnn, char-rnn and cudnn.

Where a name has two classes, the one listed here is rnn's or nn's. The others are `torch_rnn.LSTM` and
`char_rnn.OneHot`.
"""

from nn.contrib.recurrent import char_rnn as char_rnn
from nn.contrib.recurrent.rnn.attention import RecurrentAttention, SpatialGlimpse
from nn.contrib.recurrent.rnn.cells import RecGRU, RecLSTM, StepGRU, StepLSTM
from nn.contrib.recurrent.rnn.criteria import MaskZeroCriterion, RepeaterCriterion, SequencerCriterion
from nn.contrib.recurrent.rnn.feedback import LinearRNN, LookupRNN, Recurrence, Recurrent
from nn.contrib.recurrent.rnn.fused import SeqBGRU, SeqBLSTM, SeqBRNN, SeqGRU, SeqLSTM, SeqLSTMP
from nn.contrib.recurrent.rnn.gated import GRU, LSTM, FastLSTM, MuFuRu
from nn.contrib.recurrent.rnn.layers import (
    CopyGrad,
    ExpandAs,
    LinearNoBias,
    LookupTableMaskZero,
    MaskZero,
    ReverseSequence,
    SAdd,
    SeqReverseSequence,
    TrimZero,
)
from nn.contrib.recurrent.rnn.sequencers import (
    BiSequencer,
    BiSequencerLM,
    Repeater,
    ReverseUnreverse,
    Sequencer,
    VariableLength,
)
from nn.contrib.recurrent.rnn.steps import NormStabilizer, Recursor
from nn.contrib.recurrent.state import ExplicitState
from nn.contrib.recurrent.torch_rnn import LanguageModel, TemporalAdapter, TemporalCrossEntropyCriterion, VanillaRNN

__all__ = [
    "GRU", "LSTM", "BiSequencer", "BiSequencerLM", "CopyGrad", "ExpandAs", "ExplicitState", "FastLSTM", "LanguageModel",
    "LinearNoBias", "LinearRNN", "LookupRNN", "LookupTableMaskZero", "MaskZero", "MaskZeroCriterion", "MuFuRu",
    "NormStabilizer", "RecGRU", "RecLSTM", "Recurrence", "Recurrent", "RecurrentAttention", "Recursor", "Repeater",
    "RepeaterCriterion", "ReverseSequence", "ReverseUnreverse", "SAdd", "SeqBGRU", "SeqBLSTM", "SeqBRNN", "SeqGRU",
    "SeqLSTM", "SeqLSTMP", "SeqReverseSequence", "Sequencer", "SequencerCriterion", "SpatialGlimpse", "StepGRU",
    "StepLSTM", "TemporalAdapter", "TemporalCrossEntropyCriterion", "TrimZero", "VanillaRNN", "VariableLength",
]  # fmt: skip
