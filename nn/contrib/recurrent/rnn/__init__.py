"""Element-Research's rnn package."""
