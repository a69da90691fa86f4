"""Keeping copies of a text out of a message that `PIIMiddleware` is about to redact.

It rewrites only a message's `content`. The sentences, quotes, passages and queries in lovec's
metadata would outlive that.
"""

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import ensure_config

from lovec import Answer, Statement
from lovec.types.answer import Step

_HIDDEN_FROM_STREAM = "nostream"
_AGENT_MODEL_NODE = "model"


def may_be_redacted() -> bool:
    """Whether the reply that is being written may be rewritten.

    A middleware that rewrites an agent's reply hides the model's call from the stream, so that
    nobody sees the original. That is the sign that is read here.
    """
    config = ensure_config()
    callbacks = config.get("callbacks")
    tags = callbacks.inheritable_tags if isinstance(callbacks, BaseCallbackManager) else []
    node = config.get("metadata", {}).get("langgraph_node")
    return _HIDDEN_FROM_STREAM in tags and node == _AGENT_MODEL_NODE


def without_text_if_redacted(answer: Answer) -> Answer:
    """Return `answer`; or only its scores, offsets and reasons, if its text may be rewritten."""
    if not may_be_redacted():
        return answer
    return Answer(
        [
            Statement("", **statement.model_dump(exclude={"text", "prefix", "sources", "evidence"}))
            for statement in answer
        ],
        trace=[
            Step(draft=None, result=None, query=step.query and "", reason=step.reason)
            for step in answer.trace
        ],
        truncated=answer.truncated,
        declined=answer.declined,
        handed_over=answer.handed_over,
    )
