"""Having the writer spell out a follow-up, such as "and for kids", as a full question."""

from lovec.backends.plain import plain_transcript, reply
from lovec.backends.view import Model
from lovec.errors import ContextWindowError
from lovec.retrieval.queries import shortened
from lovec.text.prompts import Messages
from lovec.text.quotes import terms
from lovec.types.decoding import Decoding

TASK = (
    "Rewrite the last message of each chat as the user's full question, so that it is clear "
    "without the chat. Name its subject. Never answer it, and never repeat an earlier question. "
    "Keep its language."
)
_EXAMPLES = [
    (
        ["Do you sell ski passes?", "What does a week cost?", "and for kids"],
        "A week costs $310.",
        "What does a week's ski pass cost for kids?",
    ),
    (
        ["Who founded the museum?", "sculpture garden"],
        "A shipping family, in 1921.",
        "What is the museum's sculpture garden?",
    ),
    (
        [
            "I have the Nova 5 router. How do I reset it?",
            "Is that safe?",
            "How do I make a backup?",
        ],
        "Yes, but it erases your settings.",
        "How do I make a backup of the Nova 5 router's settings?",
    ),
    (
        ["Is there parking at the station?", "Can I renew my library card online?"],
        "Yes, behind the east wing.",
        "Can I renew my library card online?",
    ),
    (
        ["How do I prune apple trees?", "When is the best time?", "sorry, I meant cherry"],
        "In late winter.",
        "When is the best time to prune cherry trees?",
    ),
]
"""The user's messages, the last reply, and the full question. A small model needs examples."""

_EARLIER_QUESTIONS = 4
_CHARACTERS = 200
"""How much of an earlier turn is shown. A last message of twice this needs no spelling out."""


async def full_question(model: Model, messages: Messages) -> str:
    """Return the chat's last message as a question that stands alone, or "" if none was made."""
    asked = [message["content"] for message in messages if message["role"] == "user"]
    if len(asked) < 2 or model.tagged or len(asked[-1]) > 2 * _CHARACTERS:
        return ""
    replies = ["", *(m["content"] for m in messages if m["role"] == "assistant" and m["content"])]
    chat = [{"role": "system", "content": TASK}]
    for questions, said, full in _EXAMPLES:
        chat += [_shown(questions, said), {"role": "assistant", "content": full}]
    try:
        transcript = plain_transcript(model, [*chat, _shown(asked, replies[-1])])
    except ContextWindowError:
        return ""
    # A chat API gets no limit, since a reasoning model would spend it on thoughts.
    decoding = Decoding(max_new_tokens=64) if model.continues_answers else Decoding()
    lines = (await reply(model, transcript, decoding)).text.splitlines()
    full = next((line.strip(' "*') for line in lines if set(line) & set("?？؟")), "")
    return "" if _repeats(full, *asked[-2:]) else full


def _shown(asked: list[str], said: str) -> dict[str, str]:
    *earlier, last = asked[-_EARLIER_QUESTIONS - 1 :]
    lines = [f"User: {shortened(question, _CHARACTERS)}" for question in earlier]
    lines += [f"Assistant: {shortened(' '.join(said.split()), _CHARACTERS)}"]
    return {"role": "user", "content": "\n".join([*lines, f"Last message: {last}"])}


def _repeats(full: str, earlier: str, last: str) -> bool:
    """Whether it has most of the earlier question's words, and no new one of the last message."""
    words, old, new = (set(terms(text)) for text in (full, earlier, last))
    return len(words & old) > 0.7 * len(words | old) and not words & (new - old)
