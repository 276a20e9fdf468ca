"""Matching names as people type them: in any letter case, with stray spaces."""

import unicodedata
from collections.abc import Sequence

from jpgm.core.errors import JpgmError, listing


class LooseNames:
    def __init__(self, names: Sequence[str]) -> None:
        self._exact = set(names)
        self._by_folded: dict[str, list[str]] = {}
        for name in names:
            self._by_folded.setdefault(fold(name), []).append(name)

    def __contains__(self, text: str) -> bool:
        return fold(text) in self._by_folded

    def resolve(self, text: str, where: str) -> str:
        """Return the name that `text` means, or the stripped text if it means none."""
        for spelling in (text, text.strip()):
            if spelling in self._exact:
                return spelling
        matches = self._by_folded.get(fold(text), [text.strip()])
        if len(matches) > 1:
            raise JpgmError(f"{where}: {text!r} could be any of {listing(matches)}; match the letter case.")
        return matches[0]


def fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
