from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lovec.text.segments import Segmenter, cut_text
from lovec.text.sentences import split_sentences

CODE = "```python\nx = 1. Y = 2\n\nprint(x). Done\n```"
LINES = Path(__file__).with_name("splits.txt").read_text(encoding="utf-8").splitlines()
MARKED = [line.replace("⏎", "\n") for line in LINES if line and not line.startswith("#")]
TEXTS = [marked.replace("¦", "") for marked in MARKED]


def streamed(text):
    segmenter = Segmenter(steered=False)
    segmenter.feed(text)
    segmenter.finish(cut_off=False)
    return list(segmenter.ready), segmenter.pending


def split(text):
    return [text[start:end] for start, end in split_sentences(text)]


@pytest.mark.parametrize(
    ("gap", "sentences"),
    [
        (" ", ["J. R. R. Tolkien wrote it.", "Dr. Watson did not."]),
        (" ", ["Apple Inc. is large.", "It makes phones."]),
        (" ", ["Smith et al. [2004] showed this.", "Nobody agreed."]),
        (" ", ["This follows Smith et al. [2004].", "Nobody agreed."]),
        (" ", ["Jones et al. (2010) showed this.", "Nobody agreed."]),
        (" ", ["Pi is about 3.14 or so.", "It costs $2.50."]),
        (" ", ["We know that a < b holds.", "Also b > c holds.", "So it goes."]),
        (" ", ["It was a star.[1]", "It fell in 1900.", "Was it hot?", "Yes!"]),
        (" ", ["1. The first item is here.", "It has two sentences."]),
        (" ", ["It is 5'10\" tall.", "It's the boys' house.", "They left."]),
        ("\n", ["Three facts:", "1. Cats purr.", "2. Dogs bark", "10) Fish swim."]),
        ("\n", ["- apples", "- pears", "* Plums are blue.", "• figs"]),
        ("\n", ["**1. Early life**", "She was born."]),
        ("\n", ["# Dr. No. A Film", "it was shot in Jamaica."]),
        ("\n\n", ["Run this:", CODE, "It prints 1."]),
        ("\n", ["Run this:", "~~~\nopen. To the end"]),
        ("\r\n", ["Run this:", CODE.replace("\n", "\r\n"), "## Result", "- It prints 1."]),
        ("\r\n\r\n", ["One paragraph.", "Another one."]),
        (" ", ["This line was wrapped\nby an editor.", "So was\r\nthis one."]),
        ("", ["北京是中国的首都。", "它有😀很多人！", "你去过吗？"]),
        (" ", ["42."]),
        (" ", ["1. Cats purr.", "2. Dogs bark.", "They bite too."]),
        (" ", ["1) Red apples", "2) Green pears"]),
        ("\n", ["- 1. A nested item.", "• 2. Another one."]),
        (" ", ["1. **She was a chemist.**", "She was born in _Rome._", "*So* they say."]),
        (" ", ["He is 6'2\" tall.", "He was born in Rome.", "His son is 5'9\" tall."]),
        (" ", ["It writes a `<think>` tag and a <think> block.", "It was made in 1802."]),
    ],
)
def test_splits(gap, sentences):
    assert split(gap.join(sentences)) == sentences
    assert streamed(gap.join(sentences)) == cut_text(gap.join(sentences))


@pytest.mark.parametrize("marked", MARKED, ids=range(len(MARKED)))
def test_sentences_end_at_the_marks_also_in_a_stream(marked):
    text = marked.replace("¦", "")
    found, rest = cut_text(text)
    assert "¦".join(segment.prefix + segment.text for segment in found) + rest == marked
    assert streamed(text) == (found, rest)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(TEXTS), max_size=4), st.sampled_from([" ", "\n", "\n\n"]))
def test_a_stream_of_mixed_texts_is_cut_like_the_whole(texts, gap):
    assert streamed(gap.join(texts)) == cut_text(gap.join(texts))


def test_a_sentence_is_released_with_the_next_word():
    segmenter = Segmenter(steered=False)
    segmenter.feed("It costs $5.[1] Tea is ")
    assert [segment.text for segment in segmenter.ready] == ["It costs $5.[1]"]


def test_layout_and_thoughts_are_no_sentences():
    assert split("<think>Hm. Well.</think>\nOne.\n\n---\n\nTwo.\n") == ["One.", "Two."]
    assert split("Maybe Rome.\n</think>\n\nParis. <think>Yes.</think>") == ["Paris."]


def test_a_long_paragraph_is_cut_like_a_short_one():
    sentences = [f"Dr. Smith made visit number {i} today." for i in range(1000)]
    assert split(" ".join(sentences)) == sentences


@given(st.text() | st.text('aB1 .!\n\r`#-<>。"[]'))
def test_spans_are_ordered_and_hold_every_letter(text):
    spans = split_sentences(text)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges)
    assert sum(map(str.isalnum, "".join(split(text)))) == sum(map(str.isalnum, text))
