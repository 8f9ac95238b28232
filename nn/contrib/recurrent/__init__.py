"""Recurrent layers from the rnn package, torch-rnn, char-rnn and cudnn.

Where a name has two classes, the one listed here is rnn's or nn's. The others are `torch_rnn.LSTM` and
`char_rnn.OneHot`.
"""

from nn.contrib.recurrent import char_rnn as char_rnn
from nn.contrib.recurrent.rnn.criteria import MaskZeroCriterion, RepeaterCriterion, SequencerCriterion
from nn.contrib.recurrent.rnn.feedback import Recurrence, Recurrent
from nn.contrib.recurrent.rnn.fused import SeqBRNN, SeqGRU, SeqLSTM, SeqLSTMP
from nn.contrib.recurrent.rnn.gated import GRU, LSTM, FastLSTM
from nn.contrib.recurrent.rnn.layers import (
    CopyGrad,
    LinearNoBias,
    LookupTableMaskZero,
    MaskZero,
    SAdd,
    SeqReverseSequence,
    TrimZero,
)
from nn.contrib.recurrent.rnn.sequencers import BiSequencer, BiSequencerLM, Repeater, Sequencer
from nn.contrib.recurrent.rnn.steps import NormStabilizer, Recursor
from nn.contrib.recurrent.state import ExplicitState
from nn.contrib.recurrent.torch_rnn import LanguageModel, TemporalAdapter, TemporalCrossEntropyCriterion, VanillaRNN

__all__ = [
    "GRU", "LSTM", "BiSequencer", "BiSequencerLM", "CopyGrad", "ExplicitState", "FastLSTM", "LanguageModel",
    "LinearNoBias", "LookupTableMaskZero", "MaskZero", "MaskZeroCriterion", "NormStabilizer", "Recurrence", "Recurrent",
    "Recursor", "Repeater", "RepeaterCriterion", "SAdd", "SeqBRNN", "SeqGRU", "SeqLSTM", "SeqLSTMP",
    "SeqReverseSequence", "Sequencer", "SequencerCriterion", "TemporalAdapter", "TemporalCrossEntropyCriterion",
    "TrimZero", "VanillaRNN",
]  # fmt: skip
