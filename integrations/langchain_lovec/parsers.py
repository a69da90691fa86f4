"""Steps that follow `ChatLoVeC` in a chain."""

from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.output_parsers import BaseGenerationOutputParser
from langchain_core.outputs import Generation
from langchain_core.runnables import RunnableLambda

from langchain_lovec.messages import to_answer, with_scores
from lovec import Answer
from lovec.types.statement import check_threshold


class StatementParser(BaseGenerationOutputParser[Answer]):
    """Turns a `ChatLoVeC` message into an `Answer`, which is a list of `Statement`."""

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Answer:
        return to_answer(getattr(result[0], "message", None))


class ConfidenceFilter(RunnableLambda[Any, Any]):
    """Keeps the sentences with confidence of `threshold` or more; if there are none, no text.

    It takes a `ChatLoVeC` message or a list of statements, and returns the same kind.

    Example:
        >>> chain = ChatLoVeC(lm=lm) | ConfidenceFilter(0.7) | StrOutputParser()
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = check_threshold(threshold)
        super().__init__(self._filter, name=type(self).__name__)

    def _filter(self, input: AIMessage | Answer) -> AIMessage | Answer:
        if isinstance(input, list):
            answer = input if isinstance(input, Answer) else Answer.from_dict({"statements": input})
            return answer.filter(self.threshold)
        kept = to_answer(input).filter(self.threshold)
        blocks = input.content if isinstance(input.content, list) else []
        others = [block for block in blocks if isinstance(block, dict) and "text" not in block]
        content = [*others, {"type": "text", "text": kept.text}] if others else kept.text
        return with_scores(input.model_copy(update={"content": content}), kept)
