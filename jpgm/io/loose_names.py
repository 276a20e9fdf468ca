"""Matching names as people type them: in any letter case, with stray spaces."""

import re
import unicodedata
from collections.abc import Sequence

from jpgm.core.errors import JpgmError, listing

_JOINT = re.compile(r"(?<=[^\W_])[ _.-]+(?=[^\W\d_])|(?<=[^\W\d_])[ _]+(?=\d)")


def fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


class LooseNames:
    def __init__(self, names: Sequence[str]) -> None:
        self._exact = set(names)
        self._by_key: dict[str, list[str]] = {}
        for name in names:
            self._by_key.setdefault(self._key(name), []).append(name)

    def __contains__(self, text: str) -> bool:
        return self._key(text) in self._by_key

    def resolve(self, text: str, where: str) -> str:
        """Return the name that `text` means, or the stripped text if it means none."""
        for spelling in (text, text.strip()):
            if spelling in self._exact:
                return spelling
        matches = self._by_key.get(self._key(text), [text.strip()])
        matches = [name for name in matches if fold(name) == fold(text)] or matches
        if len(matches) > 1:
            raise JpgmError(f"{where}: {text!r} could be any of {listing(matches)}; write it exactly.")
        return matches[0]

    def _key(self, text: str) -> str:
        return fold(text)


class VariableNames(LooseNames):
    """`John Calls`, `john.calls` and `JohnCalls` also mean `john_calls`. But `x1.1` is not `x11`."""

    def _key(self, text: str) -> str:
        return _JOINT.sub("", fold(text))
