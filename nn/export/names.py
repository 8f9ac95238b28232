"""Names for what an export holds. Text from a file only ever gets there through these functions."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from nn.contrib.recurrent import ExplicitState
from nn.errors import ExportError, printable
from nn.trace import Scope

_LONGEST = 40


def word(text: object) -> str:
    """The ASCII letters and digits of any text, with an underscore for each run of other characters."""
    return re.sub(r"[^A-Za-z0-9]+", "_", str(text)).strip("_")[:_LONGEST]


def identifier(text: object, fallback: str) -> str:
    """A snake_case Python name for any text. `fallback` leads one that could not stand alone."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word(text)).lower()
    if name[:1].isalpha() and not keyword.iskeyword(name) and not hasattr(builtins, name):
        return name
    return f"{fallback}_{name}" if name else fallback


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def numbered(self, stem: str) -> str:
        """conv1, then conv2, and so on."""
        while True:
            self._counts[stem] += 1
            name = f"{stem}{'_' * stem[-1:].isdigit()}{self._counts[stem]}"
            if name not in self._taken:
                return self.unique(name)

    def unique(self, name: str) -> str:
        """The name itself while it is free."""
        if name in self._taken:
            self._counts[name] = max(self._counts[name], 1)
            return self.numbered(name)
        self._taken.add(name)
        return name

    def each(self, wanted: Sequence[str]) -> list[str]:
        """Each name, with a number if it is wanted more than once."""
        counts = Counter(wanted)
        return [self.numbered(name) if counts[name] > 1 else self.unique(name) for name in wanted]


def given_name(scope: Scope | None) -> str | None:
    """What a layer's author called it: Caffe's `name` field, or its key in the module that holds it."""
    names = [vars(scope.module).get("name"), scope.key] if scope else []
    return next((name for name in names if isinstance(name, str) and name != "module" and word(name)), None)


def dotted_path(scope: Scope | None) -> list[str]:
    """The keys that lead from the model to a layer."""
    return [word(link.key) for link in _chain(scope)[1:] if link.key is not None]


def _chain(scope: Scope | None) -> list[Scope]:
    """The scopes from the user's model inwards."""
    return [link for link in scope.chain() if not isinstance(link.module, ExplicitState)] if scope else []


def refusal(scope: Scope | None, message: str) -> ExportError:
    """An error that leads to the layer, as one raised while it ran would."""
    error = ExportError(message)
    chain = _chain(scope)
    for link, key in zip(chain, [*(inner.key for inner in chain[1:]), None]):
        error.path.append(printable(link.module.label() + ("" if key is None else f"[{key}]")))
    return error
