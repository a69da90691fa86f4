"""What to search for."""

import warnings
from collections.abc import Sequence

from lovec.backends.plain import plain_transcript, reply, reported_usage
from lovec.errors import BackendError, ContextWindowError
from lovec.generation.draft import Draft
from lovec.text.prompts import SYSTEM_ROLES, Messages
from lovec.types.decoding import Decoding
from lovec.types.passage import Passage
from lovec.types.statement import Statement

_STAND_ALONE = (
    "{chat}\n\nThe last message may leave out what the chat is about. Write it out as a full "
    "question that names the subject. Reply with the question alone."
)
_GUESS = (
    "A manual has sections such as:\n{headings}\n\nQuestion: {chat}\n\n"
    "Write one sentence that this manual might give as the answer, in its formal terms."
)
_SHAPING = {"response_format", "tools", "tool_choice", "parallel_tool_calls", "prediction", "stop"}
"""Fields of a request that shape the answer, and would spoil a query."""

_CHARACTERS_OF_A_TURN = 300
_CHARACTERS_OF_A_HEADING = 70


def recent_chat(messages: Messages, turns: int = 2) -> str:
    """Return the last message after a few earlier turns, with the middle of long ones left out."""
    *history, last = (m for m in messages if m["role"] not in SYSTEM_ROLES)
    lines = [f"{m['role'].capitalize()}: {shortened(m['content'])}" for m in history[-turns:]]
    question = shortened(last["content"], 2 * _CHARACTERS_OF_A_TURN)
    return "\n".join([*lines, f"User's last message: {question}"]) if lines else question


def recent_messages(messages: Messages) -> Messages:
    """Return `recent_chat` as one message, after the system prompt, which may say who is asking."""
    system = [message for message in messages if message["role"] in SYSTEM_ROLES]
    return [*system, {"role": "user", "content": recent_chat(messages)}]


def last_questions(messages: Messages) -> tuple[str, str]:
    """Return the user's last message but one, shortened, or ""; and their last."""
    asked = ["", *(str(message["content"]) for message in messages if message["role"] == "user")]
    return shortened(asked[-2]), asked[-1]


async def standalone_question(draft: Draft, decoding: Decoding) -> str:
    """Return the last message, reworded by the writer so that it needs no earlier one.

    If the writer gives no question, the user's message before it is put in front instead.
    """
    earlier, last = last_questions(draft.claim.messages)
    task = _STAND_ALONE.format(chat=recent_chat(draft.claim.messages, 4))
    lines = await _reply_lines(draft, task, decoding, 48) if earlier else []
    questions = (line for line in lines if line.endswith(("?", "？", "؟")))
    return next(questions, f"{earlier} {last}".strip())


async def guessed_answer(draft: Draft, found: Sequence[Passage], decoding: Decoding) -> str:
    """Return a made-up answer to search for, which has the documents' words and not the user's.

    Args:
        found: An earlier search's results. Their first lines show what the documents are about.
        decoding: That of the answer.
    """
    starts = (passage.text.partition("\n")[0].removeprefix("# ") for passage in found[:4])
    headings = "\n".join(dict.fromkeys(start[:_CHARACTERS_OF_A_HEADING] for start in starts))
    task = _GUESS.format(headings=headings, chat=recent_chat(draft.claim.messages))
    lines = await _reply_lines(draft, task, decoding, 40)
    return " ".join(lines).strip()[: 2 * _CHARACTERS_OF_A_TURN]


def trusted_words(draft: Statement) -> str:
    """Return what a draft adds to a query: nothing of a refusal, and none of its doubtful words."""
    text = draft.text if draft.kind == "claim" else ""
    for span in draft.spans:
        text = text[: span.start] + " " * (span.end - span.start) + text[span.end :]
    return " ".join(text.split())


async def _reply_lines(draft: Draft, task: str, decoding: Decoding, tokens: int) -> list[str]:
    """Return the lines of the writer's short reply: none if it writes tags, or can't reply.

    The request has the answer's `extra_body`, which may say how a server is to treat the text.
    """
    if (model := draft.model).tagged:
        return []
    fields = {name: value for name, value in decoding.extra_body.items() if name not in _SHAPING}
    # A chat API gets no limit but the caller's, since a reasoning model would spend it on thoughts.
    limit = tokens if model.continues_answers else decoding.given.get("max_new_tokens")
    try:
        transcript = plain_transcript(model, task)
        options = Decoding.parse({"max_new_tokens": limit, "extra_body": fields})
        written = await reply(model, transcript, options)
    except ContextWindowError:
        return []
    except BackendError as error:
        warnings.warn(f"The writer gave no query. {error}", RuntimeWarning, stacklevel=1)
        return []
    draft.count(read=transcript.text, written=written.text)
    draft.answer.usage += reported_usage(written.chunks)
    return [line.strip(' "*') for line in written.text.splitlines()]


def shortened(text: str, length: int = _CHARACTERS_OF_A_TURN) -> str:
    """Return a text without its middle, if it is longer than `length`."""
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
