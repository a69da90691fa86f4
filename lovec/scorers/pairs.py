"""A sentence and its passages as a premise and a hypothesis, and the words that they share."""

import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

from lovec.scorers.base import Claim
from lovec.text.quotes import POINTS_BACK, YES_OR_NO, excerpt, plain, terms, words

Features: TypeAlias = dict[str, float]

_MOST_CHARACTERS = 700
_FRAGMENT_WORDS = 3
_BACKGROUND_WORDS = 8
_ASKS = re.compile(
    r"(?:^|[.!?,] )(?P<verb>is|are|am|was|were|do|does|did|can|could|may|will|would|should|must"
    r"|has|have) (?P<who>(?:I|we|you|he|she|it|they|there)\b)?(?P<rest>[^.?!]{1,300})\??\s*$",
    re.IGNORECASE,
)
_ECHO = re.compile(
    r"(?:\w+ (?:is|are|do|does|did|can|may|will|must)(?: ?not|n?['’]t)?\b\W*)?", re.I
)
_OWN_CASE = re.compile(r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur)\b[^.?!]{1,100}\.(?= )")
_LAST_CLAUSE = re.compile(r"(?:.*[.?!:] )?(.+)")
_MENTION = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]{2,}")

_terms = lru_cache(maxsize=64)(terms)


class Pair(NamedTuple):
    """What the NLI model compares.

    Attributes:
        premise: The quotes that bear on the sentence.
        background: Words that say whom or what the sentence is about. They stand both after the
            premise and before the hypothesis, so they are taken as given.
        hypothesis: The sentence, with its question if it is too short to stand alone.
        is_denied: Whether the sentence says the opposite of the hypothesis, as "No." does.
    """

    premise: str
    background: str
    hypothesis: str
    is_denied: bool


def pair_of(claim: Claim) -> Pair:
    """The pair for a sentence and `claim.passages`."""
    question, sentence = plain(claim.question[-_MOST_CHARACTERS:]), plain(claim.text)
    earlier = [plain(statement.text) for statement in claim.earlier[-10:]][::-1]
    asides = " ".join([question, *earlier[:1]])
    all_fits = sum(len(passage.text) for passage in claim.passages) <= _MOST_CHARACTERS
    premise = excerpt(claim.text, asides, claim.passages, _MOST_CHARACTERS, fill=all_fits)
    if reply := YES_OR_NO.match(sentence):
        return Pair(premise, "", *_affirmed(question, sentence[reply.end() :], bool(reply["no"])))
    if len(sentence.split()) <= _FRAGMENT_WORDS and not POINTS_BACK.match(sentence):
        asked = next((text for text in earlier if text.endswith(":")), _last_clause(question))
        return Pair(premise, "", f"{asked} {sentence}".strip(), False)
    background = ""
    if POINTS_BACK.match(sentence):
        named = next((text for text in earlier if not POINTS_BACK.match(text)), "")
        background = " ".join(named.split()[:_BACKGROUND_WORDS]).rstrip(".,:;") + "." * bool(named)
    elif re.search(r"(?i)\byour?\b", sentence):
        background = " ".join(_OWN_CASE.findall(question)[-2:])
    repeats = _share(terms(sentence), terms(background), 1) >= 0.5  # It would prove itself.
    return Pair(premise, "" if repeats else background, sentence, False)


def overlap(claim: Claim, premise: str) -> Features:
    """How much of a sentence the passages mention. Words from the question prove nothing."""
    every = [term for passage in claim.passages for term in _terms(passage.full_text)]
    known, selected, given = set(every), set(terms(premise)), set(terms(claim.question))
    sentence = YES_OR_NO.sub("", plain(claim.text))
    new = {word: term for word in words(sentence) for term in terms(word) if term not in given}
    names = [t for word, t in new.items() if word[0].isupper() and not sentence.startswith(word)]
    numbers = [term for term in new.values() if term[0].isdigit()]
    pairs = [pair for pair in pairwise(terms(sentence)) if not given.issuperset(pair)]
    return {
        "words in the evidence": _share([*new.values()], known, 0.5),
        "words in the premise": _share([*new.values()], selected, 0.5),
        "word pairs in the evidence": _share(pairs, set(pairwise(every)), 0.0),
        "names in the evidence": _share(names, known, 1.0),
        "numbers in the premise": _share(numbers, selected, 1.0),
        "missing words": math.log1p(len({*new.values()} - known)),
        "missing names": math.log1p(len({*names} - known)),
        "missing numbers": math.log1p(len({*numbers} - known)),
    }


def mean_features(rows: Sequence[Features]) -> Features:
    """The mean of each feature."""
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def unmentioned(claim: Claim) -> list[tuple[int, int]]:
    """The (start, end) of each name and number of a sentence that its sources lack."""
    known = {term for passage in claim.passages for term in _terms(passage.full_text)}
    unknown = set(terms(YES_OR_NO.sub("", plain(claim.text)))) - known - set(terms(claim.question))
    return [
        match.span()
        for match in _MENTION.finditer(claim.text)
        for term in unknown.intersection(terms(match[0]))
        if term[0].isdigit()
        or (match[0][0].isupper() and any(map(str.isalpha, claim.text[: match.start()])))
    ]


def _affirmed(question: str, rest: str, is_no: bool) -> tuple[str, bool]:
    """The statement that a yes or no, and the `rest` after it, makes; and whether it is denied."""
    added = _ECHO.sub("", rest, count=1)
    own = terms(added)
    if len(own) > _FRAGMENT_WORDS or (own and (is_no or set(own) & set(terms(question)))):
        return rest[:1].upper() + rest[1:], False
    statement = _last_clause(question)
    if asks := _ASKS.search(question):
        who, verb = asks["who"] or "", asks["verb"].lower()
        if who.lower() in ("i", "we", "you"):  # The user's "I" is the documents' "you".
            who, verb = "we" if who.lower() == "you" else "you", "are" if verb == "am" else verb
        statement = f"{who} {'' if verb in ('do', 'does', 'did') else verb} {asks['rest']}"
    statement = plain(f"{statement} {added}").rstrip(".?")
    return f"{statement[:1].upper()}{statement[1:]}.", is_no


def _last_clause(question: str) -> str:
    return "".join(_LAST_CLAUSE.findall(question))


def _share(items: Sequence[object], among: Collection[object], if_none: float) -> float:
    return fmean(item in among for item in items) if items else if_none
