"""The optimisers that search along a line, and so call the function many times: L-BFGS and conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from nn.errors import UnsupportedError
from nn.optim.problem import LuaTable, Objective, Problem
from nn.t7 import Function
from nn.torch import Tensor
from nn.torch.layout import TensorLike

_LEAST_CURVATURE = 1e-10  # a step with less teaches L-BFGS nothing


def lbfgs(
    opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None
) -> tuple[Tensor, list[Any], int]:
    """Iterations of limited-memory BFGS. Returns `x`, the losses on the way, and the number of evaluations.

    Args:
        opfunc: Takes `x`, and returns the loss and its gradient.
        x: The parameters, which change in place.
        config: The limits `maxIter` (20) and `maxEval` (1.25 maxIter); the tolerances `tolFun` (1e-5) on the gradient
            and `tolX` (1e-9) on progress; the steps remembered, `nCorrection` (100); `learningRate` (1); a
            `lineSearch` such as `lswolfe`, with its `lineSearchOptions`; and `verbose`, to print why it stops.
        state: Keeps the past steps, for the next call. By default it is `config`.
    """
    problem = Problem("lbfgs", opfunc, x, config, state)
    x, settings, state = problem.x, problem.settings, problem.state
    search = _line_search(settings.lineSearch)
    loss, gradient = problem.evaluate()
    losses, evaluations = [loss], 1
    stop = "the gradient is below tolFun" if gradient.norm(1) <= settings.tolFun else None
    iteration = 0
    while not stop and iteration < settings.maxIter:
        iteration += 1
        is_first = problem.count("nIter") == 0
        direction = _quasi_newton_direction(problem, gradient, is_first)
        state.update(d=direction, g_old=gradient.clone(), f_old=loss)
        slope = gradient.dot(direction)
        if slope > -settings.tolX:
            stop = "the slope is below tolX"
            break
        step = settings.learningRate * (min(1, 1 / gradient.norm(1)) if is_first else 1)
        if search:
            loss, found, x, step, calls = search(
                opfunc, x, step, direction, loss, gradient, slope, settings.lineSearchOptions
            )
            gradient, evaluations = problem.vector("the gradient", found), evaluations + calls
            losses.append(loss)
        else:
            x.add(step, direction)
            if iteration != settings.maxIter:  # the next call evaluates anyway, perhaps on other samples
                (loss, gradient), evaluations = problem.evaluate(), evaluations + 1
                losses.append(loss)
        state["t"] = step
        reasons = {
            "maxIter is reached": iteration == settings.maxIter,
            "maxEval is reached": evaluations >= settings.maxEval,
            "the gradient is below tolFun": gradient.norm(1) <= settings.tolFun,
            "the step is below tolX": abs(step) * direction.norm(1) <= settings.tolX,
            "the loss changes by less than tolX": abs(loss - state["f_old"]) < settings.tolX,
        }
        stop = next((reason for reason, holds in reasons.items() if holds), None)
    state["funcEval"] = state.get("funcEval", 0) + evaluations
    if settings.verbose:
        print(f"<optim.lbfgs> {stop}")
    return x, losses, evaluations


def _line_search(given: Any) -> Callable[..., Any] | None:
    if not isinstance(given, Function):
        return given if callable(given) else None
    if b"lswolfe.lua" in given.bytecode:  # bytecode names its source file
        return lswolfe
    raise UnsupportedError("the config's lineSearch is a Lua function, which cannot run here; put a Python one there")


def _quasi_newton_direction(problem: Problem, gradient: Tensor, is_first: bool) -> Tensor:
    """Remembers the last step, and applies the inverse Hessian that the remembered ones imply."""
    state = problem.state
    for name in "dir_bufs", "stp_bufs":  # Lua's pools of spare vectors, which it makes again when they are absent
        state.pop(name, None)
    if is_first:
        state.update(old_dirs=[], old_stps=[], Hdiag=1)
        return -gradient
    steps, changes = (
        [problem.vector(f"the state's {name}", past) for past in state[name]] for name in ("old_dirs", "old_stps")
    )
    step, change = problem.buffer("d") * state.get("t", 0), gradient - problem.buffer("g_old")
    if change.dot(step) > _LEAST_CURVATURE:
        kept = int(problem.settings.nCorrection)
        steps, changes = [*steps, step][-kept:], [*changes, change][-kept:]
        state.update(old_dirs=steps, old_stps=changes, Hdiag=change.dot(step) / change.dot(change))

    direction, passed = -gradient, []
    for step, change in zip(reversed(steps), reversed(changes)):
        inverse = 1 / change.dot(step)
        share = step.dot(direction) * inverse
        direction.add(-share, change)
        passed.append((step, change, inverse, share))
    direction.mul(state["Hdiag"])
    for step, change, inverse, share in reversed(passed):
        direction.add(share - change.dot(direction) * inverse, step)
    return direction


class _Point(NamedTuple):
    """A place on the line. Its numbers are NumPy's, so that a division by zero gives infinity as in Lua."""

    step: Any
    loss: Any
    slope: Any
    gradient: Tensor


def _point(step: float, loss: float, gradient: Tensor, direction: Tensor) -> _Point:
    return _Point(np.float64(step), np.float64(loss), np.float64(gradient.dot(direction)), gradient.clone())


def lswolfe(
    opfunc: Objective, x: Tensor, t: float, d: Tensor, f: float, g: Tensor, gtd: float, options: LuaTable | None = None
) -> tuple[float, Tensor, Tensor, float, int]:
    """A line search for `lbfgs`, to the strong Wolfe conditions.

    Returns the loss and the gradient that it found, `x` moved there, the step, and the number of evaluations.

    Args:
        opfunc, x: As for `lbfgs`.
        t: The first step to try.
        d: The direction.
        f, g, gtd: The loss, the gradient and the slope at `x`.
        options: The conditions' `c1` (1e-4) and `c2` (0.9), `tolX` (1e-9) and `maxIter` (20).
    """
    problem = Problem("lswolfe", opfunc, x, options, {})
    settings, origin = problem.settings, x.clone()

    def at(step: float) -> _Point:
        x.copy(origin).add(step, d)
        return _point(step, *problem.evaluate(), d)

    def falls_too_little(point: _Point) -> bool:
        return bool(point.loss > f + settings.c1 * point.step * gtd)

    def is_level(point: _Point) -> bool:
        return bool(abs(point.slope) <= -settings.c2 * gtd)

    # Go outwards until two points enclose a minimum. As in Lua, `g` is read after opfunc may have overwritten it.
    new, tries = at(t), 0
    last = _point(0, f, g, d)
    last_slope = gtd
    bracket: list[_Point] = []
    while not bracket and tries < settings.maxIter:
        if falls_too_little(new) or (tries > 1 and new.loss >= last.loss):
            bracket = [last, new]
        elif is_level(new):
            bracket = [new]
        elif new.slope >= 0:
            bracket = [last, new]
        else:
            reach = new.step + 0.01 * (new.step - last.step), new.step * 10
            step = _extrapolated(last._replace(slope=last_slope), new, *reach)
            last, last_slope, new, tries = new, new.slope, at(step), tries + 1
    bracket = bracket or [_point(0, f, g, d), new]

    # Narrow it.
    is_done, was_near_end = len(bracket) == 1, False
    while not is_done and tries < settings.maxIter:
        low = int(bracket[1].loss < bracket[0].loss)
        best, high = bracket[low], 1 - low
        left, right = sorted(bracket, key=lambda point: point.step)
        step, margin = _interpolated(left, right), 0.1 * (right.step - left.step)
        is_near_end = min(right.step - step, step - left.step) < margin
        if is_near_end and (was_near_end or not left.step < step < right.step):
            step = right.step - margin if abs(step - right.step) < abs(step - left.step) else left.step + margin
            is_near_end = False
        new, tries, was_near_end = at(step), tries + 1, is_near_end
        if falls_too_little(new) or new.loss >= best.loss:
            bracket[high] = new
        else:
            is_done = is_level(new)
            if not is_done and new.slope * (bracket[high].step - best.step) >= 0:
                bracket[high] = best
            bracket[low] = new
        is_done = is_done or abs((bracket[0].step - bracket[1].step) * new.slope) < settings.tolX

    best = min(bracket, key=lambda point: point.loss)
    return float(best.loss), best.gradient, x.copy(origin).add(best.step, d), float(best.step), tries + 1


@np.errstate(all="ignore")
def _interpolated(left: _Point, right: _Point) -> Any:
    """The minimum, between two points, of the cubic with their losses and slopes; or else their middle."""
    bend = left.slope + right.slope - 3 * (left.loss - right.loss) / (left.step - right.step)
    root = np.sqrt(bend**2 - left.slope * right.slope)
    step = right.step - (right.step - left.step) * ((right.slope + root - bend) / (right.slope - left.slope + 2 * root))
    return (left.step + right.step) / 2 if np.isnan(step) else min(max(step, left.step), right.step)


@np.errstate(all="ignore")
def _extrapolated(first: _Point, second: _Point, least: float, most: float) -> Any:
    """The same cubic's minimum between two bounds."""
    steps = first.step, second.step
    equations = [[t**3, t**2, t, 1] for t in steps] + [[3 * t**2, 2 * t, 1, 0] for t in steps]
    cubic = np.linalg.solve(equations, [first.loss, second.loss, first.slope, second.slope])
    if not np.isfinite(cubic).all():
        return (least + most) / 2
    cubic[abs(cubic) <= 1e-12] = 0
    level = [root.real for root in np.roots(np.polyder(cubic)) if root.imag == 0 and least <= root.real <= most]
    return min([least, most, *level], key=lambda step: np.polyval(cubic, step))


def cg(
    opfunc: Objective, x: TensorLike, config: LuaTable | None = None, state: LuaTable | None = None
) -> tuple[Tensor, list[Any], int]:
    """Conjugate gradients, after Polak and Ribiere, until a line search fails or the evaluations are spent.

    Returns `x`, the loss at the start and after each search, and the number of evaluations.

    Args:
        opfunc, x: As for `lbfgs`.
        config: The evaluations in all, `maxEval` (1.25 maxIter), and in one search, `maxIter` (20); the Wolfe
            conditions' `rho` (0.01) and `sig` (0.5); the share `int` (0.1) of a bracket that is kept clear at each
            end; and the most by which a step grows within a search, `ext` (3), and between two, `ratio` (100).
        state: Unused, since each call starts afresh. Lua keeps only scratch tensors there.
    """
    problem = Problem("cg", opfunc, x, config, {})
    x, settings = problem.x, problem.settings
    loss, gradient = problem.evaluate()
    direction = -gradient
    start, losses, evaluations = _point(0, loss, gradient, direction), [loss], 1
    step = 1 / (1 - start.slope)
    while evaluations < abs(settings.maxEval):
        origin = x.clone()
        end, calls = _search(problem, start, direction, step, min(settings.maxIter + 1, settings.maxEval - evaluations))
        evaluations += calls
        if end is None:  # Lua means to try again downhill, but takes its own flag of 0 for true
            x.copy(origin)
            break
        losses.append(float(end.loss))
        old, new = start.gradient, end.gradient
        with np.errstate(all="ignore"):
            direction.mul(np.float64(new.dot(new) - new.dot(old)) / old.dot(old)).csub(new)
            if new.dot(direction) > 0:
                direction = -new
            slope, start = start.slope, _point(0, end.loss, new, direction)
            step = end.step * min(settings.ratio, slope / (start.slope - 1e-320))
    return x, losses, evaluations


def _search(problem: Problem, start: _Point, direction: Tensor, step: Any, allowed: float) -> tuple[_Point | None, int]:
    """The line search of `cg`: where it moved the parameters to, or None if it failed, and the evaluations."""
    settings, calls = problem.settings, 0

    def moved(point: _Point, distance: Any) -> _Point:
        nonlocal calls
        calls += 1
        problem.x.add(distance, direction)
        return _point(point.step + distance, *problem.evaluate(), direction)

    def is_too_far(point: _Point) -> bool:
        falls_too_little = point.loss > start.loss + point.step * settings.rho * start.slope
        return bool(falls_too_little or point.slope > -settings.sig * start.slope)

    here, behind, back, limit = moved(start, step), start, -step, None
    while True:
        while is_too_far(here) and calls < allowed:
            limit, distance = here.step, _retreat(here, behind, back, rose=here.loss > start.loss)
            distance = max(min(distance, settings.int * back), (1 - settings.int) * back)
            here, back = moved(here, distance), back - distance
        if not is_too_far(here) and here.slope > settings.sig * start.slope:
            return here, calls
        # Lua notices that its evaluations are spent only if their number is whole.
        if is_too_far(here) or calls == allowed or not isfinite(here.loss):
            return None, calls
        distance = _advance(here, behind, back, limit, settings)
        here, behind, back = moved(here, distance), here, -distance


def _cubic(here: _Point, behind: _Point, back: Any) -> tuple[Any, Any, Any]:
    """Two coefficients of the cubic through here and a point `back` away, and the root of its discriminant."""
    a = 6 * (here.loss - behind.loss) / back + 3 * (here.slope + behind.slope)
    b = 3 * (behind.loss - here.loss) - back * (behind.slope + 2 * here.slope)
    return a, b, np.sqrt(b * b - a * here.slope * back * back)


@np.errstate(all="ignore")
def _retreat(here: _Point, behind: _Point, back: Any, *, rose: bool) -> Any:
    """How far to the minimum of a parabola, if the loss rose, or else of a cubic."""
    if rose:
        distance = back - (0.5 * behind.slope * back * back) / (behind.slope * back + here.loss - behind.loss)
    else:
        a, b, root = _cubic(here, behind, back)
        distance = (root - b) / a
    return distance if isfinite(distance) else back / 2


@np.errstate(all="ignore")
def _advance(here: _Point, behind: _Point, back: Any, limit: Any, settings: Any) -> Any:
    """How far ahead the cubic's minimum is, kept within the limit and away from both ends."""
    _, b, root = _cubic(here, behind, back)
    distance = -here.slope * back * back / (b + root)
    furthest = here.step * settings.ext if limit is None else limit
    if not isfinite(distance) or distance < 0 or distance + here.step > furthest:
        return here.step * (settings.ext - 1) if limit is None else (limit - here.step) / 2
    if distance < -back * settings.int:
        return -back * settings.int
    return distance if limit is None else max(distance, (limit - here.step) * (1 - settings.int))
