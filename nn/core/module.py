"""Torch7's Module protocol."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar

from nn.core.buffers import emptied
from nn.core.component import Component
from nn.core.conventions import uniform_bound
from nn.core.copies import borrowed_copy, detached
from nn.core.nested import InputShape, entry, summary
from nn.core.objects import StoredMethod, TorchObject, register
from nn.core.parameters import flatten
from nn.core.predict import predicted
from nn.core.profile import Profile, profiled
from nn.engine import Explanation
from nn.errors import Error, ShapeError, TypeMismatchError
from nn.t7.traverse import Members, Place, places
from nn.torch import Tensor
from nn.torch.types import KINDS_BY_CLASS, default_kind, is_number

M = TypeVar("M", bound="Module")

_NIL: Any = None  # an absent parameter, typed so that an editor does not ask for a check at each use
_COMPILED_FROM_NN = re.compile(rb"[/\\]nn[/\\]\w+\.lua")  # bytecode names its source file


@cache
def gradient_name(parameter: str) -> str:
    """The field that holds a parameter's gradient: gradWeight for weight."""
    return f"grad{parameter[0].upper()}{parameter[1:]}"


@register
class Module(Component):
    """A step of a network. Subclass `Layer` for one that `predict` can fuse and that can be exported.

    Shape: whatever the subclass takes -> whatever it gives.
    """

    parameter_names: ClassVar[tuple[str, ...]] = ("weight", "bias")
    mode_group: ClassVar[str | None] = None
    """The name under which `keep_training` picks this class: "batch_norm" or "dropout"."""

    weight: Tensor = _NIL
    bias: Tensor = _NIL
    gradWeight: Tensor = _NIL
    gradBias: Tensor = _NIL
    modules: Any = ()
    train: bool | None = None
    shared: bool | None = None

    def __init__(self) -> None:
        self.gradInput = Tensor()
        self.output = Tensor()
        self._type = self.output.type()

    # Forward

    def forward(self, input: Any) -> Any:
        """Computes and returns `self.output`, which the next call overwrites.

        Args:
            input: A tensor or an array, or a table of them.
        """
        return self.updateOutput(input)

    def updateOutput(self, input: Any) -> Any:
        """The forward pass, which a subclass writes. It sets and returns `self.output`.

        Args:
            input: A tensor or an array, or a table of them.
        """
        return self.output

    def predict(self, input: Any, *, keep_training: Collection[str] = ()) -> Any:
        """The output in evaluate mode, as new arrays: the fast way to run a model.

        Neither the model nor the input changes.

        Args:
            input: An array or a tensor, or a table of them.
            keep_training: May name "batch_norm" and "dropout", to run those layers in training mode.
        """
        return predicted(self, input, keep_training, Explanation())

    def explain(self, input: Any, *, keep_training: Collection[str] = ()) -> Explanation:
        """Runs `predict`, and tells which path it took and why.

        Args:
            input, keep_training: As for `predict`.
        """
        explanation = Explanation()
        predicted(self, input, keep_training, explanation)
        return explanation

    def profile(self, input: Any, *, keep_training: Collection[str] = (), runs: int = 5) -> Profile:
        """Runs `predict`, and tells how long each layer took and whether it ran on the compiled kernels.

        Args:
            input, keep_training: As for `predict`.
            runs: How often to run. Each layer's best time counts.
        """
        return profiled(self, input, keep_training, runs)

    def expected_input(self, following: InputShape = None) -> InputShape:
        """The input that this module takes, from which `convert` makes an example.

        A tensor is a tuple of sizes, in which "batch", "time", "channels", "depth", "height" and "width" are free.
        A table is a list. By default this is what the first module inside declares, or else `following`.

        Args:
            following: What the layers after this one take, or None if they do not say.
        """
        declared = (child.expected_input() for _, child in self.children() if isinstance(child, Module))
        return next(filter(None, declared), following)

    # Backward

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        """Computes and returns `self.gradInput`, and adds `scale` times the gradient to each parameter's.

        Args:
            input: A tensor or an array, or a table of them.
            gradOutput: The loss's gradient for the output.
            scale: A factor on the gradients that are added.
        """
        self.updateGradInput(input, gradOutput)
        self.accGradParameters(input, gradOutput, 1 if scale is None else scale)
        return self.gradInput

    def backwardUpdate(self, input: Any, gradOutput: Any, lr: float) -> Any:
        """As `backward`, but moves the parameters by -lr times their gradients instead.

        Args:
            input: A tensor or an array, or a table of them.
            gradOutput: The loss's gradient for the output.
            lr: The learning rate.
        """
        self.updateGradInput(input, gradOutput)
        self.accUpdateGradParameters(input, gradOutput, lr)
        return self.gradInput

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        """The first half of `backward`. It sets and returns `self.gradInput`.

        Args:
            input: A tensor or an array, or a table of them.
            gradOutput: The loss's gradient for the output.
        """
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """The second half of `backward`: adds to each parameter's gradient.

        Args:
            input: A tensor or an array, or a table of them.
            gradOutput: The loss's gradient for the output.
            scale: A factor on the gradients that are added.
        """

    def accUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        """As `accGradParameters`, but moves the parameters against their gradients instead.

        Args:
            input: A tensor or an array, or a table of them.
            gradOutput: The loss's gradient for the output.
            lr: The learning rate.
        """
        update = self.sharedAccUpdateGradParameters if self.shared else self.defaultAccUpdateGradParameters
        update(input, gradOutput, lr)

    def defaultAccUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        gradients = {gradient_name(name): getattr(self, gradient_name(name), None) for name in self.own_parameters()}
        vars(self).update({gradient_name(name): tensor for name, tensor in self.own_parameters().items()})
        try:
            self.accGradParameters(input, gradOutput, -lr)
        finally:
            vars(self).update(gradients)

    def sharedAccUpdateGradParameters(self, input: Any, gradOutput: Any, lr: float) -> None:
        self.zeroGradParameters()
        self.accGradParameters(input, gradOutput, 1)
        self.updateParameters(lr)

    # Parameters

    def own_parameters(self) -> dict[str, Tensor]:
        """The parameters in this module's own fields."""
        found = {name: getattr(self, name, None) for name in self.parameter_names}
        return {name: tensor for name, tensor in found.items() if isinstance(tensor, Tensor)}

    def gradient_of(self, name: str) -> Tensor:
        """A parameter's gradient. Files are often saved without, so it is made on first use."""
        parameter, gradient = getattr(self, name), getattr(self, gradient_name(name), None)
        usable = isinstance(gradient, type(parameter)) and gradient.nElement() == parameter.nElement()
        if not usable:
            gradient = parameter.new(parameter.shape)
            setattr(self, gradient_name(name), gradient)
        assert isinstance(gradient, Tensor)
        parameter._field, gradient._field = name, gradient_name(name)
        return gradient

    def parameters(self) -> tuple[list[Tensor], list[Tensor]]:
        """The parameters and their gradients. Both lists are empty where Lua gives nil."""
        own = self.own_parameters()
        return list(own.values()), [self.gradient_of(name) for name in own]

    flatten = staticmethod(flatten)

    def getParameters(self) -> tuple[Tensor, Tensor]:
        """Makes all parameters views of one vector, and all gradients views of another, and returns the two."""
        weights, gradients = self.parameters()
        flat, flat_gradient = self.flatten(weights), self.flatten(gradients)
        aligned = all(w.storageOffset() == g.storageOffset() for w, g in zip(weights, gradients))
        if flat.nElement() != flat_gradient.nElement() or not aligned:
            raise ShapeError("parameters that are shared must have their gradients shared too, and the reverse")
        return flat, flat_gradient

    def zeroGradParameters(self) -> None:
        """Sets each parameter's gradient to zero."""
        for gradient in self.parameters()[1]:
            gradient.zero()

    def updateParameters(self, learningRate: float) -> None:
        """Takes a step against the gradients.

        Args:
            learningRate: The step's size.
        """
        for parameter, gradient in zip(*self.parameters()):
            parameter.add(-learningRate, gradient)

    def reset(self: M, stdv: float | None = None) -> M:
        """Draws new parameters.

        Args:
            stdv: The standard deviation, or None for the class's own.
        """
        return self

    def draw_parameters(self: M, stdv: float | None, fan_in: float) -> M:
        """The usual `reset`: each parameter in turn uniform within 1/sqrt(fan_in), or with deviation `stdv`."""
        bound = uniform_bound(stdv, fan_in)
        for parameter in self.own_parameters().values():
            parameter.uniform(-bound, bound)
        return self

    def make_parameter(self, name: str, *sizes: int) -> None:
        """Adds a parameter of the default type, and its gradient."""
        if not sizes or not all(is_number(size) and size >= 1 for size in sizes):
            raise ShapeError(f"{self.label()}: the sizes of {name} must be numbers of at least 1, got {sizes}")
        setattr(self, name, Tensor(sizes))
        setattr(self, gradient_name(name), Tensor(sizes))
        getattr(self, name)._field = name

    def share(self: M, mlp: Module, *names: str) -> M:
        """Makes the named tensors views of those of `mlp`.

        Args:
            mlp: A module of the same structure.
            *names: Fields, such as "weight" and "gradWeight".
        """
        for module in self, mlp:
            for parameter in module.own_parameters():
                if gradient_name(parameter) in names:
                    module.gradient_of(parameter)
        for name in names:
            if name in self:
                if name not in mlp:
                    raise Error(f"cannot share {name}: {mlp.typename()} has none")
                self[name].set(mlp[name])
                self[name]._tied = mlp[name]._tied = True
                self.shared = mlp.shared = True
        return self

    def clone(self: M, *names: str) -> M:
        """A deep copy that shares the named tensors with this module.

        Args:
            *names: Fields, such as "weight" and "gradWeight".
        """
        copy = borrowed_copy(self)
        return detached(copy.share(self, *names) if names else copy)

    # State

    def training(self: M) -> M:
        """Switches to training mode, in which dropout drops and batch norm uses the batch."""
        self.train = True
        return self

    def evaluate(self: M) -> M:
        """Switches to evaluate mode."""
        self.train = False
        return self

    def prepare_inference(self) -> None:
        """Called on the copy that `predict` or an export runs, before `evaluate`: to keep what that would reset."""

    def forget(self: M) -> M:
        """Resets the recurrent layers inside. The rnn package gives every module this method and the next six."""
        for module in self.modules:
            module.forget()
        return self

    def remember(self: M, remember: str = "both") -> M:
        """Says when recurrent layers keep their state between sequences.

        Args:
            remember: "both", "train", "eval" or "neither".
        """
        for module in self.modules:
            module.remember(remember)
        return self

    def maxBPTTstep(self: M, rho: int) -> M:
        """Limits how far recurrent layers go back in time.

        Args:
            rho: The number of steps.
        """
        for module in self.modules:
            module.maxBPTTstep(rho)
        return self

    def maskZero(self: M, v1: Any = None, /) -> M:
        """Makes the recurrent layers inside leave out padding: inputs of zeros with `v1`, or as `setZeroMask` says."""
        for module in self.modules:
            module.maskZero(v1)
        return self

    def setZeroMask(self, zeroMask: Any) -> None:
        """Gives the layers inside a mask of time x batch that is 1 at the padding, or False if there is none."""
        for module in self.modules:
            module.setZeroMask(zeroMask)

    def setStartState(self, startState: Any = None) -> None:
        """Sets the first state of the recurrent layers inside, from a table with an entry for each module."""
        for place, module in enumerate(self.modules, 1):
            module.setStartState(entry(startState, place))

    def reinforce(self, reward: Any) -> None:
        """Hands each sample's reward to the Reinforce layers inside, for their backward pass."""
        for module in self.modules:
            module.reinforce(reward)

    def clearState(self: M) -> M:
        """Empties `output`, `gradInput` and the buffers, and drops the plans of `predict`."""
        self._predictor = None
        for name in ("output", "gradInput", *self.kept_fields, *self.scratch_fields):
            if name in self:
                self[name] = emptied(self[name])
        return self

    def transient_fields(self) -> tuple[str, ...]:
        return (*super().transient_fields(), *map(gradient_name, self.parameter_names), "_type")

    def _evident_type(self) -> str:
        owned = (tensor for module in self.listModules() for tensor in module.own_parameters().values())
        return next((tensor.type() for tensor in owned), None) or super()._evident_type()

    def upgrade(self) -> Iterator[str]:
        yield from super().upgrade()
        update = vars(self).get("accUpdateGradParameters")
        if isinstance(update, StoredMethod) and _COMPILED_FROM_NN.search(update.function.bytecode):
            del vars(self)["accUpdateGradParameters"]
            self.shared = True
            yield "nn's own accUpdateGradParameters, which `share` stored until 2017, becomes shared"
        for name, parameter in self.own_parameters().items():
            parameter._field, parameter._tied = name, bool(self.shared)
        # The weights decide the type. Without any it counts only if `output` agrees, or else the input's is taken.
        stated = KINDS_BY_CLASS.get(self._type) if isinstance(self._type, str) else None
        stated = stated and stated.on_host()
        weights = list(self.own_parameters().values())
        kind = weights[0].kind if weights else stated
        if not weights and isinstance(self.output, Tensor) and self.output.kind is not stated:
            kind = None
        self._type = kind.tensor_name if kind else None
        if self.output is None:  # the buffers were stripped; a missing gradInput alone asks for no gradient
            self.output = (kind or default_kind()).tensor()
            self.gradInput = self.output.new() if self.gradInput is None else self.gradInput

    # The tree of modules

    def children(self) -> list[tuple[Any, Any]]:
        listed: Sequence[Any] = self.modules if isinstance(self.modules, (list, tuple)) else ()
        found = [(place, child) for place, child in enumerate(listed, 1) if isinstance(child, TorchObject)]
        known = {child for _, child in found}
        return found + [(name, child) for name, child in super().children() if child not in known]

    def apply(self, callback: Callable[[Module], Any]) -> None:
        """Calls `callback` on this module and then on each one inside it.

        Args:
            callback: Takes a module.
        """
        for place in _contained(self):
            callback(place.value)

    def listModules(self) -> list[Module]:
        """This module and each one inside it, containers before their contents."""
        found: list[Module] = []
        self.apply(found.append)
        return found

    def findModules(self, typename: str, container: Module | None = None) -> tuple[list[Module], list[Module]]:
        """The modules of exactly one Lua class, and the container of each.

        Args:
            typename: Such as "nn.Linear".
            container: What to give as the container of this module itself.
        """
        found = [place for place in _contained(self) if place.value.typename() == typename]
        outermost = self if container is None else container
        return [place.value for place in found], [place.parent.value if place.parent else outermost for place in found]

    def replace(self, callback: Callable[[Module], Module]) -> Module:
        """Puts `callback(module)` in the place of every module inside, and returns it for this one.

        Args:
            callback: Takes a module and returns one.
        """
        result = callback(self)
        if not isinstance(result, Module):
            raise TypeMismatchError(f"the callback of `replace` must return a module, got {summary(result)}")
        self.replace_children(callback)
        return result

    def replace_children(self, callback: Callable[[Module], Module]) -> None:
        """A class that also holds its modules in other fields extends this."""
        for place, module in enumerate(self.modules):
            self.modules[place] = module.replace(callback)


def _contained(root: Module) -> Iterator[Place]:
    """`root` and each module inside it, as often as it is held."""
    return places(root, lambda module: enumerate(module.modules, 1), repeats=True)


def named_modules(
    root: TorchObject, children: Members = lambda module: module.children()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """`root` and each object under it once, with the keys that lead to it. By default, those that it runs.

    Args:
        root: A module or a criterion.
        children: Gives the keys and the objects under one.
    """
    return ((place.keys, place.value) for place in places(root, children))
