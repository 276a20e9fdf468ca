"""Named discrete variables and their named states."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from jpgm.core.errors import JpgmError, UnknownNameError, listing, suggestion
from jpgm.core.pytree import Digested


class Variables(Digested):
    """Turns names into positions. Each `where` argument starts the message of the error, if any."""

    def __init__(self, states: Mapping[str, Iterable[str]]) -> None:
        self._states = {
            name: as_names(f"states of {name}", states[name]) for name in as_names("states", states)
        }
        super().__init__(self._states)
        self.sizes = tuple(map(len, self._states.values()))
        # That of one case of state ids.
        self.shape: tuple[int, ...] = (len(self.sizes),)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._states)

    @property
    def states(self) -> Mapping[str, tuple[str, ...]]:
        return MappingProxyType(self._states)

    def position(self, name: Any, where: str) -> int:
        if not isinstance(name, str) or name not in self._positions:
            raise UnknownNameError(f"{where}: there is no variable {name!r}{suggestion(name, self.names)}")
        return self._positions[name]

    def positions(self, names: Any, where: str) -> tuple[int, ...]:
        return tuple(
            self.position(name, where)
            for name in as_names(where, [names] if isinstance(names, str) else names)
        )

    def state_position(self, name: str, state: Any, where: str) -> int:
        states = self._states[name]
        if not isinstance(state, str):
            problem = f"name the state of {name} with a string, not the {type(state).__name__} {state}."
        elif state not in states:
            signed = [other for other in states if other == f"+{state}"]
            problem = f"{name} has no state {str(state)!r}{suggestion(state, signed or states)}"
        else:
            return states.index(state)
        raise JpgmError(f"{where}: {problem} Its states are {listing(states)}.")

    def span(self, position: int) -> slice:
        """Where a variable's states lie when those of all variables are laid side by side."""
        return slice(self._starts[position], self._starts[position + 1])

    def subset(self, positions: Sequence[int]) -> "Variables":
        if tuple(positions) == tuple(range(len(self.sizes))):
            return self
        return Variables({name: self._states[name] for name in map(self.names.__getitem__, positions)})

    @functools.cached_property
    def _starts(self) -> tuple[int, ...]:
        return (0, *itertools.accumulate(self.sizes))

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}


class Numbered(Variables):
    """An array of variables with the same states, named "7" or "3_4" only once a name is needed."""

    def __init__(self, shape: Sequence[int], states: Sequence[str]) -> None:
        self.shape, self.common_states = tuple(shape), tuple(states)
        Digested.__init__(self, self.shape, self.common_states)
        self.sizes = (len(states),) * math.prod(shape)

    @functools.cached_property
    def _states(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        indices = itertools.product(*(map(str, range(length)) for length in self.shape))
        return dict.fromkeys(map("_".join, indices), self.common_states)


def as_names(where: str, names: Any, allow_none: bool = False) -> tuple[str, ...]:
    """Check that `names` is an ordered collection of different, non-empty strings."""
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise JpgmError(f"{where}: expected a list of names, got {names!r}.")
    names = tuple(names)
    if not names and not allow_none:
        raise JpgmError(f"{where}: expected at least one name.")
    for name in names:
        if not isinstance(name, str) or not name:
            raise JpgmError(f"{where}: names must be non-empty strings, got {name!r}.")
    if len(set(names)) < len(names):
        raise JpgmError(f"{where}: {collections.Counter(names).most_common(1)[0][0]!r} is listed twice.")
    return tuple(map(str, names))
