"""The concepts in a column's title, from the words that `titles.toml` lists."""

import re
import tomllib
from functools import cache
from pathlib import Path

from tilewright.tuner.readers.columns import words

_PER_SECOND = re.compile(r"(/|per[ _]?)s(ec(ond)?)?\b|/秒", re.IGNORECASE)
_WORD_BREAK = re.compile(
    r"(?<=[a-z]{2})(?=[A-Z])|(?<=[!-~])(?=[\u4e00-\u9fff])|(?<=[\u4e00-\u9fff])(?=[!-~])"
)
_COMPOUND = re.compile(r"\b(data|batch|group|expert) (?=type|count|num\b)")
_SHORT_TITLES = {
    "ta": "trans a",
    "tb": "trans b",
    # These are likely to count groups, but not so surely that they may be read as that.
    **dict.fromkeys("eg", "groups perhaps"),
    **dict.fromkeys(("rate", "call rate", "rate hz", "call rate hz", "rate 1 qps"), "qps"),
}


@cache
def _vocabulary() -> tuple[dict[str, str], re.Pattern[str]]:
    """Return each word's concept, and a pattern that finds the longest word."""
    listed = tomllib.loads(Path(__file__).with_name("titles.toml").read_text(encoding="utf-8"))["words"]
    concept_of = {word: concept for concept, text in listed.items() for word in text.split()}
    return concept_of, re.compile("|".join(sorted(concept_of, key=len, reverse=True)))


def concepts(title: str) -> set[str]:
    """Return the concepts in a title. `unknown` stands for the words that are not in the vocabulary."""
    concept_of, word = _vocabulary()
    # After a time, `/s` gives the unit, and after anything else a rate.
    if all(concept_of[each] != "time" for each in word.findall(title.casefold())):
        title = _PER_SECOND.sub(" qps ", title)
    text = " ".join(words(_WORD_BREAK.sub(" ", title)))
    found = {"aside"} if "%" in title else set()
    for part in _COMPOUND.sub(r"\1", _SHORT_TITLES.get(text, text)).split():
        pieces = word.findall(part)
        is_whole = "".join(pieces) == part and sum(len(each) == 1 and each.isascii() for each in pieces) < 2
        # Chinese has no spaces, so its words count wherever they stand.
        found |= {concept_of[each] for each in pieces if is_whole or not each.isascii()}
        found |= set() if is_whole else {"unknown"}
    return found - {"filler"}
