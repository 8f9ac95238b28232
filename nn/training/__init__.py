"""nn's tools for training: StochasticGradient and Jacobian."""

__all__: list[str] = []
