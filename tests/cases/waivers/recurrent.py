WAIVERS = {
    "numeric_gradient": {"Sequencer-NormStabilizer-*": "it adds a penalty's gradient"},
    "clear_state": {"remembering-*": "it clears the remembered state"},
    "after_another_batch_size": {
        "remembering-*": "it remembers the other batch",
        "LanguageModel-*": "it remembers the other batch",
        "LSTM-*": "the other batch is the step before",
        "GRU-*": "the other batch is the step before",
        "Sequencer-dropout-*": "a lazy mask lasts until the backward pass",
    },
    "cupy_stand_in": {"remembering-FastLSTM-*": "a cast makes an LSTM forget, as in Lua"},
}
