"""What the evidence scorer knows of a sentence: NLI's verdict, and what the passages mention."""

import math
import re
from collections.abc import Sequence

from lovec.scorers.base import Claim
from lovec.scorers.features import Features
from lovec.scorers.nli import Verdict
from lovec.text.quotes import YES_OR_NO, Quote, best_quotes, plain, quotes_in, terms

_PREMISE_CHARACTERS = 520
_ASKS = re.compile(
    r"(?:^|[.!?,] )(?P<verb>is|are|am|was|were|do|does|did|can|could|may|will|would|should|must"
    r"|has|have) (?P<who>(?:I|we|you|he|she|it|they|there)\b)?(?P<rest>[^.?!]{1,300})\??\s*$",
    re.IGNORECASE,
)
_ECHO = re.compile(
    r"(?:\w+ (?:is|are|do|does|did|can|may|will|must)(?: ?not|n?['’]t)?\b\W*)?", re.I
)
_FRAGMENT = 3
_MENTION = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")


class Support:
    """A claim beside the quotes that bear on it.

    Attributes:
        pair: The premise and hypothesis on which `features` needs NLI's verdict.
        missing: The (start, end) of each name and number that the passages lack.
    """

    def __init__(self, claim: Claim) -> None:
        texts = [passage.text for passage in claim.passages]
        hypothesis, self._is_denied = _standing_alone(plain(claim.text), claim.question)
        asides = " ".join([claim.question, *(s.text for s in claim.earlier[-1:])])
        places = list(best_quotes(claim.text, asides, texts))
        self.pair = _premise(texts, places), hypothesis

        known = {term for text in texts for quote in quotes_in(text) for term in quote.terms}
        unknown = set(terms(YES_OR_NO.sub("", plain(claim.text)))) - known
        unknown -= set(terms(claim.question))
        self.missing = [
            match.span()
            for match in _MENTION.finditer(claim.text)
            for term in terms(match[0])[:1]
            if term in unknown and _is_name_or_number(match, term)
        ]

    def features(self, verdict: Verdict) -> Features:
        """All that the weights go by."""
        yes, neutral, no = verdict[::-1] if self._is_denied else verdict
        return {
            "log-odds of entailment": yes - math.log(math.exp(neutral) + math.exp(no)),
            "missing names and numbers": math.log1p(len(self.missing)),
        }


def _is_name_or_number(match: re.Match[str], term: str) -> bool:
    opens = not any(map(str.isalpha, match.string[: match.start()]))
    return term[0].isdigit() or (match[0][0].isupper() and len(match[0]) > 1 and not opens)


def _standing_alone(sentence: str, question: str) -> tuple[str, bool]:
    """A statement that NLI can check, and whether the sentence says the opposite of it."""
    if not (reply := YES_OR_NO.match(sentence)):
        return sentence, False
    rest = sentence[reply.end() :]
    added = _ECHO.sub("", rest, count=1)
    if len(terms(added)) > _FRAGMENT or not (asks := _ASKS.search(question)):
        return rest[:1].upper() + rest[1:] or sentence, False
    if terms(added) and (reply["no"] or set(terms(added)) & set(terms(question))):
        return rest[:1].upper() + rest[1:], False
    who, verb = asks["who"] or "", asks["verb"].lower()
    if who.lower() in ("i", "we", "you"):  # The user's "I" is the documents' "you".
        who, verb = "we" if who.lower() == "you" else "you", "are" if verb == "am" else verb
    verb = "" if verb in ("do", "does", "did") else verb
    statement = plain(f"{who} {verb} {asks['rest']} {added}").rstrip(".")
    return f"{statement[:1].upper()}{statement[1:]}.", bool(reply["no"])


def _premise(texts: Sequence[str], places: Sequence[tuple[int, int]]) -> str:
    """The best quotes, then their neighbours, as far as they fit, in order and under headings."""
    neighbours = [(i, j + step) for i, j in places[:1] for step in (-1, 1)]
    chosen: dict[tuple[int, int], Quote] = {}
    characters = _PREMISE_CHARACTERS
    for i, j in dict.fromkeys([*places[:2], *neighbours, *places]):
        if 0 <= j < len(quotes := quotes_in(texts[i])):
            if chosen and len(quotes[j].prose) > characters:
                continue
            chosen[i, j] = quotes[j]
            characters -= len(quotes[j].prose)
    lines = (
        line
        for _, quote in sorted(chosen.items())
        for line in (quote.heading and f"{quote.heading}:", quote.prose)
        if line and quote.prose != quote.heading
    )
    return " ".join(dict.fromkeys(lines))
