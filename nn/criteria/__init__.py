"""The criteria of torch/nn."""

__all__: list[str] = []
