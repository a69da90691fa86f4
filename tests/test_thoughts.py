"""Where a reasoning model's thoughts are, in each family's form."""

import pytest

from lovec.text.thoughts import ThoughtFilter, WasThought, thought_spans, without_thoughts

SAID = "Oslo is in Norway."
HM = "I should check. It may be Sweden. Or not."
FORMS = [
    f"<think>{HM}</think>{SAID}",
    f"\n<think>\n{HM}\n</think>\n\n{SAID}",
    f"{HM}</think>{SAID}",
    f"{HM}\n</think>\n\n{SAID}",
    f"{HM[:-1]}</think> {SAID}",
    f'I will say "Norway."</think>{SAID}',
    f"[THINK]{HM}[/THINK]{SAID}",
    f"{HM}[/THINK]{SAID}",
    f"<thinking>{HM}</thinking>{SAID}",
    f"<thought>{HM}</thought>{SAID}",
    f"<reasoning>{HM}</reasoning>{SAID}",
    f"<seed:think>{HM}</seed:think>{SAID}",
    f"◁think▷{HM}◁/think▷{SAID}",
    f"<|channel>thought\n{HM}<channel|>{SAID}",
    f"<think>{HM}</think><response>{SAID}</response>",
    f"<think>It ends at `</think>`. {HM}</think>{SAID}",
    f"<think>```\n{HM}</think>{SAID}",
    f"Here is my thought process:\n{HM}\n\nHere is my response:\n{SAID}",
    f"<|START_THINKING|>{HM}<|END_THINKING|><|START_RESPONSE|>{SAID}<|END_RESPONSE|>",
    f"<|channel|>analysis<|message|>{HM}<|end|><|start|>assistant<|channel|>final<|message|>{SAID}",
    f"<|channel|>final<|message|>{SAID}<|return|>",
    f"analysis{HM}assistantfinal{SAID}",
    f"{SAID} <think>{HM}</think>",
    f"So it is Norway </think>\n\n{SAID}",
    f"So it is Norway </think> {SAID}",
    f"The user wants <think> tags. {HM}\n</think>\n{SAID}",
    f"<think>{HM}</think>Wait, Sweden?</think>{SAID}",
    f"<think>I end with </think> and then answer. {HM}</think>{SAID}",
    f"<think>{HM}</think>{SAID}</think>",
]
NO_THOUGHTS = [
    "Use <think> or </think>.",
    "Write <think>this</think> first.",
    "The tag </think> ends it.",
    'It ends with "</think>".',
    "Models reason. </think> closes the block. <think> opens it.",
    "It is simple. `<think>` opens it.\n`</think>`",
    "```xml\n<think>\nHm.\n</think>\n```\nThat is all.",
    "~~~\n</think>\n~~~",
    "Here is my thought process: add them up.\nIt is 4.",
    "analysis of the data shows nothing.",
    "<answer>4</answer>",
    "It is 4 <",
    "Qwen ends its reasoning with a tag: </think>. The answer follows it.",
    "One tag (</think>) ends it.",
]


@pytest.mark.parametrize("text", FORMS)
def test_only_the_answer_is_left(text):
    assert without_thoughts(text).strip() == SAID


@pytest.mark.parametrize("text", NO_THOUGHTS)
def test_markers_in_code_or_used_as_words_are_prose(text):
    assert thought_spans(text) == []


def test_a_thought_after_a_byte_order_mark_or_before_a_small_letter_is_found():
    assert without_thoughts(f"\ufeff<think>{HM}</think>{SAID}") == f"\ufeff{SAID}"
    assert (
        without_thoughts("Run git status.</think> git status shows it.") == " git status shows it."
    )


def test_spans_take_in_the_markers_and_an_endless_thought():
    assert thought_spans("<think>A.</think>B. <think>C.") == [(0, 17), (20, 29)]


def streamed(text, size, *, cut_off=False, **options):
    thoughts, prose = ThoughtFilter(**options), ""
    pieces = [p for i in range(0, len(text), size) for p in thoughts.feed(text[i : i + size])]
    for piece in [*pieces, *thoughts.finish(cut_off=cut_off)]:
        prose = "" if isinstance(piece, WasThought) else prose + piece
    return prose, thoughts


@pytest.mark.parametrize("text", FORMS + NO_THOUGHTS)
@pytest.mark.parametrize("size", [1, 3, 7, 1000])
def test_chunk_borders_change_nothing(text, size):
    prose, thoughts = streamed(text, size)
    assert (prose, thoughts.thinking) == (without_thoughts(text), False)
    assert thoughts.thought == "".join(text[slice(*span)] for span in thought_spans(text))


@pytest.mark.parametrize(
    ("text", "options"),
    [(HM, {"closer": "</think>", "suspected": True}), (f"Here is my thought process: {HM}", {})],
)
def test_what_may_be_a_thought_is_held_and_counts_as_one_only_if_cut_off(text, options):
    assert list(ThoughtFilter(**options).feed(text)) == []
    for cut_off, expected in [(False, text), (True, "")]:
        prose, thoughts = streamed(text, 4, cut_off=cut_off, **options)
        assert (prose, thoughts.thinking) == (expected, cut_off)


def test_a_thought_that_the_prompt_opened_ends_at_its_closer():
    prose, thoughts = streamed(f"{HM}</think>{SAID}", 2, closer="</think>")
    assert (prose, thoughts.thought) == (SAID, f"{HM}</think>")


@pytest.mark.parametrize(
    "thought", ["A greeting.\n", "so it is 42 ", "I am in <think> mode.", "```\nHm.", "A ` mark "]
)
def test_an_expected_closer_ends_the_thought_whatever_stands_around_it(thought):
    thoughts = ThoughtFilter("</think>", suspected=True)
    pieces = [piece for letter in f"{thought}</think> hello" for piece in thoughts.feed(letter)]
    assert "".join([*pieces, *thoughts.finish(cut_off=False)]) == " hello"
    assert thoughts.thought == f"{thought}</think>"
