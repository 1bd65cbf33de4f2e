"""One spelling for all the texts that look the same on screen, whatever their letter case."""

import unicodedata
from functools import cache

import regex

# Unicode's compatibility forms of these kinds are plainly other signs: x² is not x2, nor ① 1.
_DISTINCT = ("<super>", "<sub>", "<circle>", "<square>", "<font>", "<fraction>")
_DASHES = str.maketrans("\u2010\u2011\u2212", "---")
_UNSEEN = regex.compile(r"[\p{Default_Ignorable_Code_Point}--[\u200c\u200d\U000e0020-\U000e007f]]", regex.V1)
# Joiners and tags are unseen too, except where they shape their neighbours. The group holds those.
_JOINERS = regex.compile(
    r"""( (?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]) \u200d (?=\p{Extended_Pictographic})  # one emoji of two
        | (?<=\U0001f3f4) [\U000e0020-\U000e007f]+  # the flag of a region
        | (?<=\p{Joining_Type=D}\p{Mn}*) \u200c (?=[\p{Joining_Type=D}\p{Joining_Type=R}])  # Persian's half space
        | (?<=\p{Canonical_Combining_Class=Virama}) [\u200c\u200d] (?=\p{L})  # the form of an Indic conjunct
        ) | [\u200c\u200d\U000e0020-\U000e007f]""",
    regex.VERBOSE,
)


def folded(text: str) -> str:
    """The text in lower case, with single spaces, and without the characters and variants that do not show."""
    if not text.isascii():
        text = "".join(map(_plain, unicodedata.normalize("NFD", _UNSEEN.sub("", text))))
        text = unicodedata.normalize("NFC", _JOINERS.sub(r"\1", text))
    return " ".join(text.lower().split())


@cache
def _plain(character: str) -> str:
    if character in "ßẞ":  # Maße are not Masse
        return "ß"
    if unicodedata.decomposition(character).startswith(_DISTINCT):
        return character
    return _UNSEEN.sub("", unicodedata.normalize("NFKD", character)).casefold().translate(_DASHES)
