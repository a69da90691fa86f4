"""`Answer.filter` on Markdown. A sentence with an X in it is the doubtful one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lovec import Answer, Statement
from lovec.text.segments import cut_text
from lovec.types.answer import LiveFilter


def scored(text):
    segments, suffix = cut_text(text)
    answer = Answer(suffix=suffix)
    for s in segments:
        answer.add(Statement(s.text, 0.1 if "X" in s.text else 0.9, prefix=s.prefix))
    return answer


TABLE = "| Plan | Fee |\n|---|---|\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{TABLE}| X | 1 |\n| b | 2 |", f"{TABLE}| b | 2 |"),
        (f"{TABLE}| a | 1 |\n| X | 2 |\n| c | 3 |", f"{TABLE}| a | 1 |\n| c | 3 |"),
        ("| X | Fee |\n|---|---|\n| a | 1 |", "| X | Fee |\n|---|---|\n| a | 1 |"),
        (f"Fees:\n\n{TABLE}| X | 1 |\n\nAsk us.", "Ask us."),
        (f"Hello.\n\n{TABLE}| X | 1 |\n\nAsk us.", "Hello.\n\nAsk us."),
        ("1. Cut X.\n2. Stir.\n3. Bake.", "1. […]\n2. Stir.\n3. Bake."),
        ("Do so:\n1. Cut.\n2. Stir X.\n3. Bake X.\n", "Do so:\n1. Cut.\n2. […]\n3. […]\n"),
        ("1. Cut X up. Wash it.\n2. Bake.", "1. […] Wash it.\n2. Bake."),
        ("1. Cut it. Wash X now.\n2. Bake.", "1. Cut it. […]\n2. Bake."),
        ("1. Cut.\n2. Run:\n```\nX\n```\n3. Bake.", "1. Cut.\n2. […]\n3. Bake."),
        ("Stop it.\n\nRun this:\n\n```\nX\n```\n\nWait.", "Stop it.\n\n[…]\n\nWait."),
        ("Step 1: Cut.\nStep 2: Do X\nStep 3: Bake.", "Step 1: Cut.\nStep 2: […]\nStep 3: Bake."),
        ("It is easy. Do so:\n\n1. Cut X\n2. Stir X\n\nEnjoy.", "It is easy.\n\nEnjoy."),
        ("Needs:\n- Eggs\n- Some X\n- Milk", "Needs:\n- Eggs\n- Milk"),
        ("- Fruit X\n  - Apples\n- Milk", "- […]\n  - Apples\n- Milk"),
        ("- Fruit\n  - Some X\n- Milk", "- Fruit\n- Milk"),
        ("# A\n\n## B\n\nSo X it is.\n\n## C\n\nYes.", "# A\n\n## C\n\nYes."),
        ("## Allowed\n- Cats\n\n## Never X\n- Dogs", "## Allowed\n- Cats\n\n## […]\n- Dogs"),
        ("Yes.\n\n**Fees**\nSo X it is.", "Yes."),
        ("Yes. The reason is this:\n\nSo X it is.", "Yes."),
        ("These waive X rights:\n- Signing", "[…]\n- Signing"),
        ("Steps:\n1. Cut X\n2. Stir X", ""),
    ],
)
def test_what_remains_is_well_formed(text, expected):
    kept = scored(text).filter(0.7)
    assert kept.text == expected
    assert all(kept.text[s.start : s.end] == s.text for s in kept)
    assert kept.filter(0.7).text == expected


def test_a_declined_answer_keeps_its_message():
    answer = Answer([Statement("Not found.", 0.0, kind="refusal")], declined=True)
    assert (answer.filter(0.7).text, answer.filter(0.7).declined) == ("Not found.", True)


LINES = ["# H", "## X", "Do:", "Do X:", "1. A a. X b.", "2. X", "- B", "  - X", "| a |", "|---|"]
LINES += ["| X |", "```\nX\n```", "One. Two X.", "", "**Bold**"]


@given(st.lists(st.sampled_from(LINES), max_size=9).map("\n".join))
def test_a_stream_is_filtered_like_the_whole(text):
    answer, live = scored(text), LiveFilter(0.7, Answer())
    shown = [kept for statement in answer for kept in live.offer(statement)] + live.finish(answer)
    assert (shown, live.kept.text) == (answer.filter(0.7), answer.filter(0.7).text)
    assert not answer or answer.filter(0).text == text
