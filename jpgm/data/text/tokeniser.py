"""Cutting text into words."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, Self

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree, static
from jpgm.core.types import pd

# English function words, and the pieces that the default tokeniser cuts contractions into.
_ENGLISH = {
    "determiners": "a an the this that these those each every either neither some any no all both few many "
    "much more most less least other another such several own same",
    "pronouns": "i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his "
    "himself she her hers herself it its itself they them their theirs themselves who whom whose which what "
    "someone something anyone anything everyone everything nobody nothing none",
    "auxiliaries": "be am is are was were been being have has had having do does did doing can cannot could "
    "may might must shall should will would",
    "prepositions": "about above across after against along among around as at before behind below beside "
    "between beyond by down during for from in inside into of off on onto out over per since through to "
    "toward towards under until up upon via with within without",
    "conjunctions": "and or but nor so yet if unless because although though while whereas whether than",
    "adverbs": "not when where why how here there then now again also already always never ever often only "
    "just still even very too quite rather however thus therefore once",
    "contractions": "s t d m ll re ve aren couldn didn doesn don hadn hasn haven isn shouldn "
    "wasn weren wouldn",
}


class Tokeniser(Pytree):
    """Cuts texts into words. Call it on a text, or pass it to a model that learns from texts.

    Args:
        pattern: A regular expression that matches one word; by default letters and digits in any script.
        lowercase: Whether to convert the text to lower case first.
        stop_words: Words to drop, or "english" for a built-in list.
        min_count: A model learns only the words that occur at least this often.

    Example:
        >>> import jpgm
        >>> jpgm.Tokeniser(stop_words="english")("The Markov blanket of a node")
        ['markov', 'blanket', 'node']
    """

    pattern: str | None = static()
    lowercase: bool = static()
    stop_words: tuple[str, ...] = static()
    min_count: int = static()

    _kept_when_rebuilt = ()

    def __init__(
        self,
        pattern: str | None = None,
        *,
        lowercase: bool = True,
        stop_words: Iterable[str] = (),
        min_count: int = 1,
    ) -> None:
        try:
            groups = 0 if pattern is None else re.compile(pattern + "").groups
        except (re.error, TypeError) as error:
            raise JpgmError(f"pattern: {pattern!r} is not a regular expression: {error}.") from None
        if groups:
            raise JpgmError("pattern: a word is a whole match, so write each group as (?:...).")
        if isinstance(stop_words, str) and stop_words.lower() == "english":
            stop_words = " ".join(_ENGLISH.values()).split()
        words = list(stop_words) if isinstance(stop_words, Iterable) else [stop_words]
        if isinstance(stop_words, str) or not all(isinstance(word, str) for word in words):
            raise JpgmError(f"stop_words: expected 'english' or a list of words, got {stop_words!r}.")
        min_count = check_count("min_count", min_count)
        vars(self).update(pattern=pattern, lowercase=bool(lowercase), min_count=min_count)
        # Cut like a text, so that "don't" drops what a text's "don't" becomes.
        whole = set(map(self._normalised, words))
        parts = {part for word in whole for part in re.findall(pattern or _any_word(), word)}
        vars(self).update(stop_words=tuple(sorted((whole | parts) - {""})))

    def __call__(self, text: str) -> list[str]:
        words = re.findall(self.pattern or _any_word(), self._normalised(text))
        return [word for word in words if word not in self._dropped]

    def replace(self, **changes: object) -> Self:
        """Return a copy with other arguments. It is built anew, since stop words depend on the pattern."""
        edited = super().replace(**changes)
        return type(self)(**{name: getattr(edited, name) for name in self._argument_names()})

    def __repr__(self) -> str:
        return f"Tokeniser({self.pattern or 'letters and digits'!r}, {len(self.stop_words)} stop words)"

    @functools.cached_property
    def _dropped(self) -> frozenset[str]:
        return frozenset([*self.stop_words, ""])

    def _normalised(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.lower() if self.lowercase else text)


class OwnTokeniser(Pytree):
    """A user's function from a text to its words."""

    function: Callable[[str], Iterable[str]] = static()

    def __call__(self, text: str) -> Iterable[str]:
        return self.function(text)


def as_tokeniser(tokeniser: object) -> Tokeniser | OwnTokeniser | None:
    if isinstance(tokeniser, Tokeniser | OwnTokeniser | None):
        return tokeniser
    if not callable(tokeniser) or isinstance(tokeniser, type):
        raise JpgmError(f"tokeniser: expected a jpgm.Tokeniser() or a function of a text, got {tokeniser!r}.")
    return OwnTokeniser(tokeniser)


def is_text(x: Any) -> bool:
    is_list = isinstance(x, list | tuple) or (getattr(x, "ndim", 0) == 1 and x.dtype.kind in "OUT")
    return is_list and any(isinstance(row, str) for row in x)


def tokenised(x: Any, tokeniser: Callable[[str], Iterable[str]] | None) -> Any:
    """Cut each text into words. A missing text has none, and whatever is not text passes through."""
    if not is_text(x):
        return x
    if tokeniser is None:
        raise JpgmError("x: the model has no tokeniser, so it takes a list of words for each row.")
    for number, text in enumerate(x):
        if not isinstance(text, str) and pd.isna(text) is not True:
            raise JpgmError(f"x: row {number} is {text!r}, not a text.")
    return [_as_words(tokeniser(text)) if isinstance(text, str) else [] for text in x]


def _as_words(found: object) -> list[str]:
    if isinstance(found, str) or not isinstance(found, Iterable):
        raise JpgmError(f"tokeniser: it returned a {type(found).__name__}, not a list of words.")
    return list(found)


@functools.cache
def _any_word() -> str:
    # Python's \w leaves out combining marks, which would cut Hindi or Thai words at each vowel.
    marks = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c).startswith("M"))
    return rf"[^\W_]+(?:[{marks}]+[^\W_]*)*"
