"""What to search for."""

import re

from lovec.backends.plain import plain_transcript, reply
from lovec.backends.view import Model
from lovec.errors import ContextWindowError
from lovec.text.prompts import Messages
from lovec.text.quotes import stems, words
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement

_REWRITE = (
    "The last message leaves out what the chat is about. Write it out as a full question that "
    "names the subject. Reply with the question alone."
)
_LEANS_ON_THE_CHAT = re.compile(
    r"^\W*(?:and|but|or|also|what about|how about|why\W*$|what if)\b"
    r"|\b(?:its?|they|them|their|th[eo]se|that|this|s?he|him|his|her|ones?)\b",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(r"^[^\n?:]*\b(?:question|message)\b[^\n?:]*:[\s*]*", re.IGNORECASE)
_KEYWORDS = "{}\n\nWhich formal terms would a handbook use for this subject? List five keywords."
_TURNS = 4
_CHARACTERS_OF_A_TURN = 300
_FEWEST_WORDS = 3


async def standalone_question(model: Model, messages: Messages) -> str:
    """The last message, reworded by the writer so that it needs no earlier one.

    A model that writes tags is not asked. Where it is not, or fails at the task, a message that
    seems to lean on the chat gets the user's earlier ones in front.
    """
    *history, last = (m for m in messages if m["role"] != "system")
    question, history = str(last["content"]), history[-_TURNS:]
    if not history:
        return question
    turns = [(m["role"], m["content"][:_CHARACTERS_OF_A_TURN]) for m in history]
    leans = _LEANS_ON_THE_CHAT.search(question) or len(stems(question)) < _FEWEST_WORDS
    if not model.tagged:
        reworded = await _reword(model, turns, question)
        added = set(stems(reworded)) - set(stems(question))
        from_chat = added & set(stems(" ".join(text for _, text in turns)))
        if reworded.endswith(("?", "？")) and (from_chat or not (leans or added)):
            return reworded
    earlier = [text for role, text in turns if role == "user" and leans]
    return " ".join([*earlier, question])


async def _reword(model: Model, turns: list[tuple[str, str]], question: str) -> str:
    chat = "\n".join(f"{role.capitalize()}: {text}" for role, text in turns)
    request = f"{chat}\nUser's last message: {question}\n\n{_REWRITE}"
    try:
        transcript = plain_transcript(model, request)
    except ContextWindowError:
        return ""
    written = await reply(model, transcript, Decoding(max_new_tokens=48))
    return _PREAMBLE.sub("", written.text.strip()).partition("\n")[0].strip(' "*')


async def keywords_for(model: Model, question: str) -> str:
    """Other words for a question's subject, for a search that missed."""
    transcript = plain_transcript(model, _KEYWORDS.format(question), answer="Keywords:")
    written = await reply(model, transcript, Decoding(max_new_tokens=16))
    return " ".join(word for word in words(written.text) if word.isalpha())


def trusted_words(draft: Statement) -> str:
    """What a draft can add to a query: nothing of a refusal, and none of its doubtful words."""
    if draft.kind != "claim":
        return ""
    text = draft.text
    for span in draft.spans:
        text = text[: span.start] + " " * (span.end - span.start) + text[span.end :]
    return " ".join(text.split())
