"""What the writer of a grounded answer is told after the question."""

from functools import cache
from typing import Any

INSTRUCTION = (
    "Reply with only the sentences, steps or commands of the context that answer this, copied word "
    "for word. If the question is in another language, translate them. Say so if something asked "
    "is not there."
)
"""A small model that rewords a rule often turns it round, so it is asked to copy."""

IN_OWN_WORDS = (
    "Give a short, complete answer from the context, in the language of the question. "
    "Don't explain how you found it. Say so if something asked is not there."
)
"""In place of `INSTRUCTION`, for a model that takes that for a call to copy the whole prompt."""

SENTENCES = f"{INSTRUCTION} {IN_OWN_WORDS}".removesuffix(".").split(". ")
"""The sentences of both, none of which belongs in an answer."""

_LANGUAGES = {
    "ar": "Arabic",
    "de": "German",
    "es": "Spanish",
    "fr": "French",
    "hi": "Hindi",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "nl": "Dutch",
    "pl": "Polish",
    "pt": "Portuguese",
    "ru": "Russian",
    "sv": "Swedish",
    "tr": "Turkish",
    "zh": "Chinese",
}


def instruction_for(question: str) -> str:
    """Return `INSTRUCTION`, and the name of the question's language if it is clearly another.

    Without the name, a small model often answers in the language of the instruction.
    """
    name = _LANGUAGES.get(_language(question))
    return f"{INSTRUCTION} Write in {name}." if name else INSTRUCTION


def is_in_language_of(question: str, text: str) -> bool:
    """Whether a text is in a question's language. A terse question may be taken for English."""
    asked = _language(question)
    return _language(text) in (asked, asked if asked in _LANGUAGES else "en")


def _language(text: str) -> str:
    """The code of a text's language, or English's where it is unclear."""
    code, chance = _identifier().classify(text[-1000:])
    return str(code) if chance > 0.5 else "en"


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
