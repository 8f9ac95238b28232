"""nn's tools for training: a simple trainer, and gradient checks."""

from nn.training import jacobian
from nn.training.stochastic_gradient import StochasticGradient

Jacobian = jacobian.JacobianChecks()
SparseJacobian = jacobian.SparseJacobianChecks()

__all__ = ["Jacobian", "SparseJacobian", "StochasticGradient"]
