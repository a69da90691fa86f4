"""What the local judge knows of a sentence: NLI's verdict, and what the evidence mentions."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import fmean
from typing import TypeAlias

from lovec.scorers.nli import NLI
from lovec.text.quotes import Quotes, stem, stems, words
from lovec.types.case import Case

Features: TypeAlias = dict[str, float]

_PREMISE_CHARACTERS = 520
_WORTH_A_PROGRESS_BAR = 200
_POOLED = (
    "entailment",
    "contradiction",
    "words in the evidence",
    "word pairs in the evidence",
    "names in the evidence",
)


def describe_cases(cases: Sequence[Case], nli: NLI) -> list[list[Features]]:
    """Each sentence's features, with some means over its answer: errors come in runs."""
    texts = {text: Quotes(text) for text in {case.text for case in cases}}
    pairs = [
        (texts[case.text].select(sentence, _PREMISE_CHARACTERS), sentence)
        for case in cases
        for sentence in case.sentences
    ]
    label = "Rating" if len(pairs) > _WORTH_A_PROGRESS_BAR else None
    checked = zip(pairs, nli(pairs, label), strict=True)
    described = []
    for case in cases:
        own = [
            {
                **verdict._asdict(),
                "chance of contradiction": math.exp(verdict.contradiction),
                **_overlap(sentence, case.question, texts[case.text], premise),
            }
            for (premise, sentence), verdict in (next(checked) for _ in case.sentences)
        ]
        means = {f"answer's {name}": fmean(f[name] for f in own) for name in _POOLED if own}
        described.append([{**f, **means, "opens the answer": i == 0} for i, f in enumerate(own)])
    return described


def _overlap(sentence: str, question: str, evidence: Quotes, premise: str) -> Features:
    """Words that the question gave away prove nothing, so they are left out."""
    given, selected = set(stems(question)), set(stems(premise))
    new = [word for word in words(sentence) if stem(word) not in given]
    terms = [stem(word) for word in new]
    names = [stem(word) for word in new if word[0].isupper() and not sentence.startswith(word)]
    numbers = [term for term in terms if term[0].isdigit()]
    pairs = [pair for pair in pairwise(stems(sentence)) if not given.issuperset(pair)]
    return {
        "words in the evidence": _share(terms, evidence.counts, 0.5),
        "words in the premise": _share(terms, selected, 0.5),
        "word pairs in the evidence": _share(pairs, evidence.pairs, 0.0),
        "names in the evidence": _share(names, evidence.counts, 1.0),
        "missing names": math.log1p(sum(name not in evidence.counts for name in names)),
        "numbers in the premise": _share(numbers, selected, 1.0),
    }


def _share(items: Sequence[object], among: Collection[object], if_none: float) -> float:
    return fmean(item in among for item in items) if items else if_none
