"""`RetrievalOptions`: when `AdaptiveRAG` searches, and what it shows."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from lovec.types.statement import check_threshold

DEFAULT_THRESHOLD = 0.6
DEFAULT_MAX_SEARCHES = 3
DEFAULT_CONTEXT_TOKENS = 1024
DECLINE_MESSAGE = "I couldn't find the answer to that in the documents."


class RetrievalOptions(BaseModel):
    """The options of `AdaptiveRAG`, which the integrations and the commands share.

    Attributes:
        threshold: A sentence with less confidence than this is unsure.
        max_searches: The most searches for one answer.
        max_context_tokens: The most tokens of retrieved passages in the prompt.
        drop_unsure: Whether to leave out a sentence that stays unsure.
        grounded: Whether to show only what the passages support, and else decline.
        decline_message: The text of a declined answer.
        search_first: Whether to search before writing. None decides for each question.
    """

    threshold: Annotated[float, BeforeValidator(check_threshold)] = DEFAULT_THRESHOLD
    max_searches: int = Field(default=DEFAULT_MAX_SEARCHES, ge=0)
    max_context_tokens: int = Field(default=DEFAULT_CONTEXT_TOKENS, ge=1)
    drop_unsure: bool = False
    grounded: bool = False
    decline_message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = (
        DECLINE_MESSAGE
    )
    search_first: bool | None = None
