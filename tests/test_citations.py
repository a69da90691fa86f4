"""Citation marks cost nothing, and must name a passage that bears the sentence out."""

import pytest

from lovec import Passage, Span, runtime
from lovec.scorers import Claim, Score
from lovec.scorers.running import run_scorer
from lovec.text.citations import split_citations
from lovec.text.prompts import to_messages

POOL, CARS = "The pool closes at 9 pm.", "The car park has 40 spaces."


class Verbatim:
    """Passes a sentence that a passage has to the letter."""

    def score(self, claim):
        return 0.9 if any(claim.text in passage.text for passage in claim.passages) else 0.1


def score(text, passages, scorer=None):
    claim = Claim(text, to_messages("When?"), tuple(map(Passage, passages)))
    return runtime.run(run_scorer(scorer or Verbatim(), claim, None))


@pytest.mark.parametrize(
    "passages",
    [[POOL, CARS], [f"[2] {CARS}", f"[1] {POOL}"], [f"Passage 1: {POOL}\nPassage 2: {CARS}"]],
)
@pytest.mark.parametrize(
    "form",
    [
        "{} [{}].",
        "{}[{}].",
        "{}. [{}]",
        "{} [^{}].",
        "{} (Source {}).",
        "{} [{}](a.html).",
        "{}【{}】.",
    ],
)
def test_a_right_citation_costs_nothing_and_a_wrong_one_is_marked(passages, form):
    right = score(form.format(POOL[:-1], 1), passages)
    assert (right.confidence, right.spans) == (0.9, ())
    for number in (2, 7):
        wrong = score(text := form.format(POOL[:-1], number), passages)
        (span,) = wrong.spans
        assert wrong.confidence <= 0.1
        assert str(number) in text[span.start : span.end]
        assert span.start >= len(POOL) - 1


@pytest.mark.parametrize("marks", ["[1, 2]", "[2][1]", "[1-2]", "(passages 2 and 1)"])
def test_one_right_citation_among_several_is_enough(marks):
    assert score(f"{POOL} {marks}", [POOL, CARS]).confidence == 0.9


def test_either_of_two_passages_that_agree_may_be_cited():
    assert score(f"{POOL} [2]", [POOL, f"Note. {POOL}"]).confidence == 0.9


@pytest.mark.parametrize(
    "text",
    [
        "Use `items[1]`.",
        "Read sys.argv[1].",
        "Then row[2] holds the name.",
        "The result is [1, 2, 3].",
        "It lies within [0, 1].",
        "See Smith [2019].",
        "Press button [3] twice.",
        "[1]",
    ],
)
def test_other_brackets_stay(text):
    assert split_citations(text, [Passage("Press button [3] to start.")]).text == text


def test_spans_are_placed_in_the_sentence_as_written():
    class Doubting:
        def score(self, claim):
            return Score(0.2, [Span(claim.text.index("8"), len(claim.text) - 1, 0.2)])

    text = "The pool [1] closes at 8 pm [1]."
    (span,) = score(text, [POOL], Doubting()).spans
    assert text[span.start : span.end] == "8 pm"
