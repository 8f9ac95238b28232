"""nngraph: networks as graphs of modules."""

__all__: list[str] = []
