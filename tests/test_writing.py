"""From a model's raw output to statements, for engines that continue a text and for chat APIs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lovec import InputError
from lovec.text import segments
from lovec.text.scanner import TagEnded, TagScanner
from tests.fakes import tagged

pytestmark = pytest.mark.filterwarnings("ignore:The answer is empty")

A, B = "Cats purr.", "Dogs bark."
T9, T2 = " <confidence> 9 </confidence>", " <confidence> 2 </confidence>"
CODE = "```\nx = 1. Y\n```"

# The script, the answer's text, and its (sentence, score) pairs. A 5 is a score that was asked for.
CASES = {
    "tagged": ([A + T9, " " + B + T2], f"{A} {B}", [(A, 9), (B, 2)]),
    "no tags": ([A, " " + B], f"{A} {B}", [(A, 5), (B, 5)]),
    "one tag missing": ([A, " " + B + T2], f"{A} {B}", [(A, 5), (B, 2)]),
    "out of range": ([A + " <confidence> 11 </confidence>"], A, [(A, 5)]),
    "a word for a score": ([A + " <confidence> high </confidence>"], A, [(A, 5)]),
    "ends inside a tag": ([A + T9, f" {B} <confidence> 1"], f"{A} {B}", [(A, 9), (B, 5)]),
    "ends in part of a tag": ([A + " <confid"], A, [(A, 5)]),
    "colon": ([A + " <confidence: 8>", " " + B + T2], f"{A} {B}", [(A, 5), (B, 2)]),
    "decimal": ([A + " <confidence>8.5", " " + B + T2], f"{A} {B}", [(A, 5), (B, 2)]),
    "loose end": ([A + " <confidence> 8 < /confidence"], A, [(A, None)]),
    "think as a word": (
        ["Use <think> or </think>." + T9],
        "Use <think> or </think>.",
        [("Use <think> or </think>.", None)],
    ),
    "tag first": ([T2 + " " + A + T9], A, [(A, 9)]),
    "two tags": ([A + T9, T2 + " " + B + T2], f"{A} {B}", [(A, 9), (B, 2)]),
    "only tags": ([T9 * 3], "", []),
    "empty": ([], "", []),
    "no space after a tag": ([A + T9, B + T2], f"{A} {B}", [(A, 9), (B, 2)]),
    "less than": (["So a < b <c." + T9], "So a < b <c.", [("So a < b <c.", 9)]),
    "list": (
        ["# Pets" + T9, f"\n\n1. {A}{T9}", f"\n2. {B}{T2}", "\n\n---"],
        f"# Pets\n\n1. {A}\n2. {B}\n\n---",
        [("# Pets", 9), (f"1. {A}", 9), (f"2. {B}", 2)],
    ),
    "tag in code": ([CODE.replace("1.", "1." + T2) + T9], CODE, [(CODE, None)]),
    "thought": (
        [f"<think>Hm.{T2} Yes.</think>\n{A}{T9}", " " + B + T2],
        f"{A} {B}",
        [(A, 9), (B, 2)],
    ),
    "endless thought": ([f"<think>Hm.{T2} Yes."], "", []),
    "chinese": (
        ["你好。" + T9, "再见。", "请进。"],
        "你好。再见。请进。",
        [("你好。", 9), ("再见。", 5), ("请进。", 5)],
    ),
}


@pytest.mark.parametrize("continues_answers", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_output_becomes_statements(scripted, case, continues_answers):
    script, text, expected = CASES[case]
    answer = scripted(script, continues_answers=continues_answers).generate("Q?")
    assert answer.text == text
    assert [text[s.start : s.end] for s in answer] == [sentence for sentence, _ in expected]
    assert all(score in (None, s.score) for s, (_, score) in zip(answer, expected, strict=True))
    assert not any(s.truncated for s in answer)


@settings(max_examples=200)
@given(st.sampled_from(list(CASES)), st.booleans(), st.lists(st.integers(0, 120), min_size=1))
def test_a_stream_equals_generate_wherever_chunks_are_cut(scripted, case, continues_answers, cuts):
    script = CASES[case][0]
    whole = scripted(script, continues_answers=continues_answers).generate("Q?")
    stream = scripted(script, continues_answers=continues_answers, cuts=cuts).stream("Q?")
    assert list(stream) == whole
    assert stream.answer.to_dict() == whole.to_dict()


@pytest.mark.parametrize("limit", range(1, 14))
def test_the_token_limit_counts_prose_and_marks_a_cut_sentence(scripted, tokenizer, limit):
    full = "Cats purr a lot. Dogs bark at the moon all night."
    lm = scripted(tagged(("Cats purr a lot.", 9), ("Dogs bark at the moon all night.", 2)))
    answer = lm.generate("Q?", max_new_tokens=limit)
    ends_in_tag = limit in (7, 8)  # The first sentence has 6 tokens, and the tag's start 3.
    assert answer.text == tokenizer.decode(tokenizer.encode(full)[: 6 if ends_in_tag else limit])
    assert answer.truncated
    assert answer[-1].truncated != ends_in_tag
    assert not any(s.truncated for s in answer[:-1])


def test_the_context_window_ends_an_answer(scripted):
    lm = scripted(tagged(*[(A, 9)] * 50), context_window=100)
    answer = lm.generate("Q?")
    assert answer.truncated
    assert 2 < len(answer) < 50
    assert max(map(lm.prompter.count_tokens, lm.backend.seen)) <= 100


@pytest.mark.parametrize("continues_answers", [True, False])
@pytest.mark.parametrize(
    ("stop", "text"), [("bark", f"{A} Dogs"), ("Cats", ""), ("confidence", f"{A} {B}"), (". D", A)]
)
def test_stop_strings_apply_to_the_prose(scripted, continues_answers, stop, text):
    answer = scripted(tagged((A, 9), (B, 2)), continues_answers=continues_answers).generate(
        "Q?", stop=[stop]
    )
    assert (answer.text, answer.truncated) == (text, False)


def test_the_model_sees_its_own_earlier_scores_and_thoughts(scripted):
    lm = scripted(CASES["thought"][0])
    lm.generate("Q?")
    assert lm.backend.seen[-1].endswith(f"Yes.</think>{A}{T9} {B}{T2}")


def test_100_000_unclosed_tags_are_scanned():
    scanner = TagScanner()
    events = [*scanner.feed("<confidence>" * 100_000), *scanner.finish(cut_off=False)]
    assert events.count(TagEnded(None)) == 100_000


@pytest.mark.parametrize("unit", ["-<confidence> ", "word, ", "``` <confidence>"])
def test_output_without_sentence_ends_is_reread_a_bounded_number_of_times(monkeypatch, unit):
    lengths, split = [], segments.split_sentences
    monkeypatch.setattr(segments, "split_sentences", lambda t: lengths.append(len(t)) or split(t))
    segmenter = segments.Segmenter(steered=False)
    for event in TagScanner().feed(unit * 5000):
        segmenter.feed(event)
    assert sum(lengths) < 100 * len(unit) * 5000


def test_a_thought_without_a_start_is_taken_back_after_it_was_scored(scripted):
    lm = scripted([])
    pieces = iter([[f"Hm.{T2}"], [" Yes.", f"</think>{A}{T9}"], []])
    lm.backend.continuation = lambda *_: (next(pieces), False)
    assert [statement.text for statement in lm.generate("Q?")] == [A]
    assert f"Hm. <confidence> 5 </confidence> Yes.</think>{A} <confidence>" in lm.backend.seen[-1]


def test_thoughts_do_not_use_up_the_default_limit(scripted):
    lm = scripted([f"<think>{'Hm, well. ' * 100}</think>{A}{T9}"])
    assert lm.generate("Q?").text == "Cats purr."
    with pytest.warns(RuntimeWarning, match="only thought"):
        assert lm.generate("Q?", max_new_tokens=256).finish_reason == "length"


def test_a_local_model_refuses_a_servers_fields(scripted):
    with pytest.raises(InputError, match="extra_body is for servers"):
        scripted(tagged(("Cats purr.", 9))).generate("Q?", extra_body={"top_p": 0.5})
