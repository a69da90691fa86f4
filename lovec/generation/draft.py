"""An answer in the making: its question and passages, and the sentences accepted so far."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lovec.backends.view import Model, ModelView
from lovec.scorers.base import Claim, Scorer, model_of
from lovec.scorers.running import run_scorer
from lovec.text.prompts import Messages
from lovec.text.segments import Segment
from lovec.text.tags import format_tag
from lovec.types.answer import Answer, Usage
from lovec.types.passage import Passage
from lovec.types.statement import Statement
from lovec.types.tools import tool_results, without_tools

_HANDLING = ("store", "provider", "user", "safety_identifier", "metadata")
"""Fields that say whether a server keeps a request, where it may go, and whose it is."""


class Draft:
    """One answer's prompt and accepted sentences, which its writer and its scorer both read.

    Args:
        model: The writer. Its settings have the calibrator.
        messages: Only a writer that calls tools sees their calls and results as messages. To any
            other model, and to the scorer, the results are passages.
        writes: False if the text is given, so that only the scorer reads it.

    Attributes:
        answer: What the caller gets. An accepted sentence is not added to it by that alone.
        claim: All that the scorer is given for the next sentence, but for its text.
        is_live: Whether the caller sees each statement as it comes, so that none can be taken back.
    """

    def __init__(
        self,
        model: Model,
        scorer: Scorer,
        messages: Messages,
        *,
        writes: bool = True,
    ) -> None:
        self.model, self.scorer = model, scorer
        self.answer = Answer()
        self.is_live = True
        self._results = tool_results(messages)
        self.claim = Claim("", without_tools(messages), self._results)
        self._with_tools = messages if writes and model.calls_tools else None
        reader = model_of(scorer)
        self._models = [model] if writes else []
        if reader and not (writes and reader.backend is model.backend):
            self._models.append(reader)

    @property
    def prose(self) -> str:
        """The accepted sentences, without tags."""
        return "".join(statement.delta for statement in self.accepted)

    @property
    def passages(self) -> tuple[Passage, ...]:
        return self.claim.passages

    @property
    def accepted(self) -> Sequence[Statement]:
        return self.claim.earlier

    @property
    def views(self) -> list[ModelView]:
        """What each model that takes part has seen; the writer's first."""
        claims = [self.claim] * len(self._models)
        if self._with_tools:
            given = tuple(passage for passage in self.passages if passage not in self._results)
            claims[0] = replace(self.claim, messages=self._with_tools, passages=given)
        return list(map(Claim.view, claims, self._models))

    def set_passages(self, passages: Sequence[Passage]) -> None:
        """Build the prompt with these passages. Accepted sentences stay."""
        results = [result for result in self._results if result not in passages]
        self.claim = replace(self.claim, passages=(*passages, *results))
        for view in self.views[:1]:
            self.count(read=view.transcript().text)

    def instruct(self, instruction: str) -> None:
        """Have the models see an instruction after the question. It is no part of `messages`."""
        self.claim = replace(self.claim, instruction=instruction)

    def note_handling(self, request: Mapping[str, Any]) -> None:
        """Tell the scorer how a request to the writer's server says to treat the user's text."""
        fields = {name: request[name] for name in _HANDLING if name in request}
        self.claim = replace(self.claim, handling={id(self.model.backend): fields})

    def room(self, more: str = "") -> float:
        """The tokens of prose that fit in every context window after `more`."""
        return min(view.room(more) for view in self.views)

    def count(self, *, read: str = "", written: str = "") -> None:
        """Add to the answer's usage, unless the backend reports its own."""
        if self._models and self._models[0].continues_answers:
            count = self._models[0].prompter.count_tokens
            self.answer.usage += Usage(input_tokens=count(read), output_tokens=count(written))

    async def score(self, segment: Segment) -> Statement:
        """Score a sentence that follows the accepted ones."""
        claim = replace(
            self.claim, text=segment.text, prefix=segment.prefix, written_score=segment.score
        )
        for reader in self.views[1:]:  # The writer's token limit does not bind another tokenizer.
            reader.require_room(segment.prefix + segment.text)
        score = await run_scorer(self.scorer, claim, self.model.prompter.settings.calibrator)
        if self._models and self._models[0].tagged:
            self.count(written=format_tag(score.score or 0))
        self.answer.usage += score.usage
        return score.statement(
            segment.text, prefix=segment.prefix, truncated=segment.truncated, sources=self.passages
        )

    def start_over(self) -> None:
        """Forget the accepted sentences, and what the models and the scorer made of them."""
        self.claim = replace(self.claim, earlier=(), memory={})

    def take_back(self) -> Sequence[Statement]:
        """Forget the accepted sentences and return them. The models keep their KV caches."""
        accepted, self.claim = self.accepted, replace(self.claim, earlier=())
        return accepted

    def accept(self, statement: Statement) -> None:
        """Make a scored sentence part of what has been said."""
        self.claim = replace(self.claim, earlier=(*self.claim.earlier, statement))
