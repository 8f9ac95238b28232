"""Modules that take one time step in each call, and go back through the steps in reverse order.

In training each step runs on a clone of `recurrentModule` that shares its parameters, and so keeps what its
backward pass needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from nn import ops
from nn.contrib.recurrent.rnn.layers import CopyGrad, MaskZero, TrimZero, as_mask
from nn.core import Container, Layer, Module, register
from nn.core.buffers import stored
from nn.core.conventions import default, expect_rank
from nn.core.copies import borrowed_copy
from nn.core.module import gradient_name, named_modules
from nn.core.nested import entries, is_table, sequence, summary
from nn.errors import Error, ShapeError, UnsupportedError
from nn.modules.arguments import number
from nn.ops.dispatch import RECORDER
from nn.torch import Storage, Tensor, as_tensor

A = TypeVar("A", bound="AbstractRecurrent")


def _shared_tensors(root: Module) -> Iterator[tuple[Module, str]]:
    """The fields that all steps have in common, apart from the gradients."""
    for _, module in named_modules(root):
        if isinstance(module, Module):
            names = (*module.own_parameters(), "running_mean", "running_var")
            yield from ((module, name) for name in names if isinstance(getattr(module, name, None), Tensor))


def step_clone(module: Module) -> Module:
    """A copy with the very same parameters, gradients, running statistics and inner recurrent modules."""
    shared: list[Any] = [inner for _, inner in named_modules(module) if isinstance(inner, AbstractRecurrent)]
    for owner, name in _shared_tensors(module):
        shared += [owner[name], owner.gradient_of(name) if name in owner.parameter_names else None]
    copies = {id(value): value for value in shared}
    clone = borrowed_copy(module, copies)
    for value in copies.values():
        if isinstance(value, Storage):
            value.detach()
    return clone


def tie(clones: list[Module], original: Module) -> None:
    """Makes loaded clones hold the original's tensors, and not just views of the same memory.

    They then follow it through `getParameters` and `share`.
    """
    owners = {owner[name].layout(): (owner, name) for owner, name in _shared_tensors(original)}
    for module, name in [field for clone in clones for field in _shared_tensors(clone)]:
        owner, theirs = owners.get(module[name].layout(), (module, name))
        if owner is not module:
            module[name] = owner[theirs]
            if name in module.parameter_names:
                module[gradient_name(name)] = owner.gradient_of(theirs)


class AbstractRecurrent(Container):
    """Counts the steps, and keeps the last `rho` of them for the backward pass."""

    histories: ClassVar[tuple[str, ...]] = (
        "outputs",
        "cells",
        "gradInputs",
        "gradOutputs",
        "gradCells",
        "_gradOutputs",
    )
    """The tables with an entry for each step."""

    recurrentModule: Any
    sharedClones: dict[int, Module]
    outputs: dict[int, Any]
    gradInputs: dict[int, Any]
    updateGradInputStep: int | None = None
    accGradParametersStep: int | None = None
    maskzero = False
    zeroMask: Any = None
    zeroMaskStep = 0

    def __init__(self, recurrentModule: Module, rho: int) -> None:
        super().__init__()
        self.rho, self.seqlen, self.step = rho, rho, 1  # seqlen is torch/rnn's name for rho
        self._use(recurrentModule)
        for name in self.histories:
            self[name] = {}

    def _use(self, module: Module) -> None:
        self.recurrentModule, self.modules, self.sharedClones = self.checked(module), [module], {1: module}
        self["nSharedClone"] = None

    @classmethod
    def claims(cls, fields: Mapping[Any, Any]) -> bool:
        return "recurrentModule" in fields or ("sharedClones" in fields and "modules" in fields)

    def upgrade(self) -> Iterator[str]:
        if not self.modules:
            self.modules = [self.recurrentModule]
        if "recurrentModule" not in self:  # torch/rnn dropped it, and renamed rho
            self.recurrentModule, self.rho = self.modules[0], self["seqlen" if "seqlen" in self else "rho"]
        for name in *self.histories, "sharedClones":
            self[name] = dict(entries(getattr(self, name, None) or []))
        tie(list(self.sharedClones.values()), self.recurrentModule)
        yield from super().upgrade()

    def transient_fields(self) -> tuple[str, ...]:
        counters = "step", "updateGradInputStep", "accGradParametersStep", "nSharedClone"
        return (*super().transient_fields(), *self.histories, *counters, "sharedClones", "zeroMask", "zeroMaskStep")

    def field_kind(self, name: Any, kind: Any) -> Any:
        return None if name == "zeroMask" else super().field_kind(name, kind)

    def children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self.modules, 1))

    def locate(self, error: Any) -> Any:
        if any(id(clone) == getattr(error, "_head", None) for clone in self.sharedClones.values()):
            error._head = id(self.recurrentModule)
        return super().locate(error)

    def maskZero(self: A, nInputDim: int | None = None) -> A:
        """Makes padding give an output of zeros, and clear the state. `nInputDim` is that of `nn.MaskZero`."""
        if not self.maskzero:
            self._use(MaskZero(self.recurrentModule, nInputDim))
            self.maskzero = True
        return self

    def setZeroMask(self, zeroMask: Any) -> None:
        """Takes a mask of time x batch, of which each coming step uses up a row."""
        zeroMask = as_mask(zeroMask)
        if isinstance(zeroMask, Tensor) and not isinstance(self.recurrentModule, AbstractRecurrent):
            if zeroMask.dim() < 2:
                raise ShapeError(f"{self.label()}: expected a zeroMask of time x batch, got {summary(zeroMask)}")
            self.zeroMask, self.zeroMaskStep = zeroMask, 0
        else:
            self.zeroMask = None
            for module in self.every_module():
                module.setZeroMask(zeroMask)

    def has_mask(self) -> bool:
        return isinstance(self.zeroMask, Tensor)

    def prepare_inference(self) -> None:
        if self.has_mask() and self.zeroMaskStep >= self.zeroMask.shape[0]:  # as a file's often is
            self.setZeroMask(None)

    def reinforce(self, reward: Any) -> None:
        """A list, or a tensor with time first, has a reward for each of the last steps."""
        if not is_table(reward) and as_tensor(reward).dim() == 1:
            for module in self.every_module():
                module.reinforce(reward)
            return
        rewards = sequence(reward) if is_table(reward) else list(as_tensor(reward).array)
        steps = range(self.step - len(rewards), self.step)
        if not all(step in self.sharedClones or step == 1 for step in steps):
            raise ShapeError(f"{self.label()}: got rewards for {len(rewards)} steps, which is more than it has kept")
        for step, part in zip(steps, rewards):
            self.module_at(step).reinforce(part)

    def trimZero(self: A, nInputDim: int) -> A:
        self._use(TrimZero(self.recurrentModule, nInputDim))
        return self

    def replace(self, callback: Callable[[Module], Module]) -> Module:
        result = super().replace(callback)
        self._rebuild()
        return result

    def _rebuild(self) -> None:
        """Follows a change in `modules`, of which the clones know nothing."""
        self._use(self.modules[0])

    # Modes and time

    def every_module(self) -> list[Module]:
        return list(dict.fromkeys([*self.modules, self.recurrentModule, *self.sharedClones.values()]))

    def training(self: A) -> A:
        for module in self.every_module():
            module.training()
        return Module.training(self)

    def evaluate(self: A) -> A:
        for module in self.every_module():
            module.evaluate()
        return Module.evaluate(self)

    def maxBPTTstep(self: A, rho: int) -> A:
        self.rho = self.seqlen = rho
        return self

    def forget(self: A) -> A:
        """Starts a new sequence. As in Lua, a state that was set for step 0 survives this in evaluate mode."""
        for name in self.histories:
            self[name] = {0: self[name][0]} if self.train is False and 0 in self[name] else {}
        self.sharedClones = dict(enumerate(dict.fromkeys([self.recurrentModule, *self.sharedClones.values()]), 1))
        self.step, self.updateGradInputStep, self.accGradParametersStep = 1, None, None
        return super().forget()

    def clearState(self: A) -> A:
        self.forget()
        self.zeroMask = None
        for name in self.histories:
            self[name] = {}
        for module in self.every_module():
            module.clearState()
        return Module.clearState(self)

    # Forward

    def keeps_steps(self) -> bool:
        return self.train is not False and RECORDER.get() is None

    def module_for_step(self) -> Any:
        """The module that runs the coming step, with that step's mask."""
        module = self._free_clone()
        if self.has_mask():
            if self.zeroMaskStep >= self.zeroMask.shape[0]:
                raise Error(f"has used up its mask of {self.zeroMaskStep} steps: call setZeroMask for each sequence")
            self.zeroMaskStep += 1
            module.setZeroMask(self.zeroMask.select(1, self.zeroMaskStep))
        return module

    def _free_clone(self) -> Any:
        """In training, the oldest clone that is no longer needed."""
        clones = self.sharedClones
        if not self.keeps_steps():
            return self.recurrentModule
        if self.step not in clones:
            spare = len(clones) > self.rho and min(clones) < self.step - self.rho
            clones[self.step] = clones.pop(min(clones)) if spare else step_clone(self.recurrentModule)
        return clones[self.step]

    def finish_step(self, output: Any) -> Any:
        self.output = self.outputs[self.step] = output
        expired = self.step - (self.rho + 1 if self.keeps_steps() else 1)
        for name in self.histories if expired > 0 else ():
            self[name].pop(expired, None)
        self.step, self.updateGradInputStep, self.accGradParametersStep = self.step + 1, None, None
        return output

    # Backward

    def gradient_at(self, step: int, input: Any, gradOutput: Any) -> Any:
        raise NotImplementedError

    def arguments_at(self, step: int, input: Any, gradOutput: Any) -> tuple[Any, Any]:
        """The input and gradOutput that the module of a step had in `gradient_at`."""
        return input, gradOutput

    def module_at(self, step: int) -> Any:
        return self.sharedClones[step]

    def rewound(self, step: int) -> Any:
        """The module of a past step, with the recurrent modules inside it showing their results for that step."""
        module = self.module_at(step)
        for inner in module.listModules():
            if isinstance(inner, AbstractRecurrent) and step in inner.outputs:
                inner.output, inner.gradInput = inner.outputs[step], inner.gradInputs.get(step)
        return module

    def _step_back(self, counter: str) -> int:
        step = int(default(self[counter], self.step)) - 1
        if self.train is False:
            raise Error("goes backward only in training mode, as in Torch7")
        if step < 1 or step not in self.outputs or (step not in self.sharedClones and step > 1):
            raise Error(f"has no step left to go back through: each needs a forward pass, and rho={self.rho} are kept")
        self[counter] = step
        return step

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        step = self._step_back("updateGradInputStep")
        self.gradInput = self.gradInputs[step] = self.gradient_at(step, input, gradOutput)
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        if default(self.updateGradInputStep, self.step) >= default(self.accGradParametersStep, self.step):
            raise Error("this step has no gradients: call updateGradInput first")
        step = self._step_back("accGradParametersStep")
        self.rewound(step).accGradParameters(*self.arguments_at(step, input, gradOutput), scale)

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        raise UnsupportedError("cannot update while it goes back through time: call backward and updateParameters")


@register
class Recursor(AbstractRecurrent):
    """Lets any module take part in a sequence: output(t) = module(input(t)), one step in each call.

    It has no state, but the modules inside it may.

    Shape: that of the module.

    Args:
        module: The module to run at each step.
        rho: How many steps are kept for the backward pass.
    """

    def __init__(self, module: Module, rho: int | None = None) -> None:
        super().__init__(module, default(rho, 9999999))

    def _use(self, module: Module) -> None:
        super()._use(module)
        self.module = module

    def setStartState(self, startState: Any = None) -> None:
        self.recurrentModule.setStartState(startState)

    def maxBPTTstep(self, rho: int) -> Recursor:
        Module.maxBPTTstep(self, rho)
        return super().maxBPTTstep(rho)

    def updateOutput(self, input: Any) -> Any:
        return self.finish_step(self.module_for_step().updateOutput(input))

    def gradient_at(self, step: int, input: Any, gradOutput: Any) -> Any:
        return self.rewound(step).updateGradInput(input, gradOutput)

    def __str__(self) -> str:
        return f"{self.typename()} @ {self.modules[0]}"


@register
class NormStabilizer(AbstractRecurrent):
    """Hands on batch x features at each step, and adds a penalty on changes in the rows' lengths to the gradient.

    The penalty is beta times the batch's mean of (|x(t)| - |x(t-1)|)^2, summed over the steps (Krueger and Memisevic,
    2015).

    Shape: batch x features -> the same.

    Args:
        beta: The penalty's weight.
    """

    scratch_fields = ("_normsum", "_gradInput")

    def __init__(self, beta: float | None = 1) -> None:
        super().__init__(CopyGrad(), 99999)
        self.beta = number(self, "beta", beta, 1)

    def updateOutput(self, input: Any) -> Any:
        x, module = Layer.untyped(input), self.module_for_step()
        expect_rank(x, 2)
        if self.keeps_steps():
            module.norm = stored(None, ops.sqrt(ops.reduce_sum(x * x, 1, keepdims=True)))
        return self.finish_step(module.updateOutput(input))

    def gradient_at(self, step: int, input: Any, gradOutput: Any) -> Any:
        x, norm = Layer.untyped(input), self.module_at(step).norm.array
        adjacent = [self.module_at(other).norm.array for other in (step - 1, step + 1) if 1 <= other < self.step]
        pull = sum(norm - other for other in adjacent) * (2 * self.beta / len(x))
        return stored(None, ops.shaped_like(Layer.untyped(gradOutput), x.shape) + (pull * x / norm if adjacent else 0))

    def __str__(self) -> str:
        return self.typename()
