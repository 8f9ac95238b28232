"""Recurrent layers from torch-rnn, char-rnn and the rnn package."""

__all__: list[str] = []
