"""What to search for."""

from lovec.text.prompts import Messages
from lovec.types.statement import Statement

_CHARACTERS_OF_A_TURN = 300


def recent_chat(messages: Messages) -> str:
    """Return the last message after two earlier turns, with the middle of long ones left out."""
    *history, last = (m for m in messages if m["role"] != "system")
    lines = [f"{m['role'].capitalize()}: {shortened(m['content'])}" for m in history[-2:]]
    question = shortened(last["content"], 2 * _CHARACTERS_OF_A_TURN)
    return "\n".join([*lines, f"User's last message: {question}"]) if lines else question


def last_questions(messages: Messages) -> tuple[str, str]:
    """Return the user's last message but one, shortened, or ""; and their last."""
    asked = ["", *(str(message["content"]) for message in messages if message["role"] == "user")]
    return shortened(asked[-2]), asked[-1]


def trusted_words(draft: Statement) -> str:
    """Return what a draft adds to a query: nothing of a refusal, and none of its doubtful words."""
    text = draft.text if draft.kind == "claim" else ""
    for span in draft.spans:
        text = text[: span.start] + " " * (span.end - span.start) + text[span.end :]
    return " ".join(text.split())


def shortened(text: str, length: int = _CHARACTERS_OF_A_TURN) -> str:
    """Return a text, without its middle if it is longer than `length`."""
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
