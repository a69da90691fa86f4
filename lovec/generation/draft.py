"""One answer in the making: its prompt, its sentences so far, and the score of the next."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lovec.backends.base import Backend, Transcript
from lovec.errors import ContextWindowError, ScoreError
from lovec.text.prompts import Messages, Prompter
from lovec.text.segments import Segment
from lovec.text.tags import SCORE_ENDINGS, SCORE_PREFIX, SCORES, format_tag
from lovec.types.answer import Answer, Usage
from lovec.types.statement import Passage, Statement

MOST_CHARACTERS_PER_TOKEN = 32


class Turn:
    """The model's side of one answer: its prompt, and the tagged sentences accepted so far.

    Attributes:
        answer: What the caller gets. An accepted sentence is not added to it by that alone.
        prose: The accepted sentences, without tags.
        thought: The model's `<think>` blocks, which it sees and the caller does not.
    """

    def __init__(self, backend: Backend, prompter: Prompter, messages: Messages) -> None:
        self.backend = backend
        self.prompter = prompter
        self.messages = messages
        self.answer = Answer()
        self.passages: tuple[Passage, ...] = ()
        self.session = backend.session()
        self.thought = ""
        self.prose = ""
        self.tag_tokens = prompter.count_tokens(format_tag(10))
        self._tagged = ""
        self._prompt = Transcript([], "")

    def set_passages(self, passages: Sequence[Passage]) -> None:
        """Build the prompt with these passages. Accepted sentences stay."""
        context = [passage.text for passage in passages]
        self.check_size([*(message["content"] for message in self.messages), *context])
        self.passages = tuple(passages)
        messages = self.prompter.messages(self.messages, context)
        self._prompt = Transcript(messages, self.prompter.render_messages(messages))
        self.require_room(0)
        self.count(input_tokens=self.prompter.count_tokens(self.transcript().text))

    def transcript(self, more: str = "") -> Transcript:
        """What the model has seen, and then `more`."""
        return replace(self._prompt, answer=self.thought + self._tagged + more)

    def room(self, more: str = "") -> float:
        """The tokens of prose that fit in the context window after `more`, beside one tag."""
        if self.backend.context_window is None:
            return math.inf
        used = self.prompter.count_tokens(self.transcript(more).text)
        return self.backend.context_window - used - self.tag_tokens

    def check_size(self, texts: Iterable[str]) -> None:
        """Refuse text that is far too long, before time goes into splitting or tokenizing it."""
        window, size = self.backend.context_window, sum(map(len, texts))
        if window is not None and size > window * MOST_CHARACTERS_PER_TOKEN:
            raise ContextWindowError(
                f"The input is too long: {size:,} characters don't fit the model's context "
                f"window of {window:,} tokens."
            )

    def require_room(self, tags: int, more: str = "") -> None:
        """Raise unless `more`, and so many tags, fit in the context window."""
        missing = 1 + max(tags - 1, 0) * self.tag_tokens - self.room(more)
        if missing > 0:
            raise ContextWindowError(
                f"The input is too long for the model's context window of "
                f"{self.backend.context_window:,} tokens: shorten it by {missing:,} tokens or more."
            )

    def count(self, **tokens: int) -> None:
        """Add to the answer's usage, unless the backend reports its own."""
        if self.backend.continues_answers:
            self.answer.usage += Usage(**tokens)

    async def score(self, segment: Segment) -> Statement:
        """Score a sentence that follows the accepted ones."""
        return self.state(segment, await self.weigh(segment))

    def up_to_score(self, segment: Segment) -> Transcript:
        """What the model sees when it scores the next sentence."""
        return self.transcript(self.prompter.escape(segment.prefix + segment.text) + SCORE_PREFIX)

    async def weigh(self, segment: Segment) -> list[float]:
        """The probabilities of the 11 scores. A score that came with the sentence is certain."""
        if segment.score is not None:
            return [float(score == segment.score) for score in SCORES]
        weights = await self.session.probabilities(self.up_to_score(segment), SCORE_ENDINGS)
        if not (total := sum(weights)) > 0:
            raise ScoreError(f"The model gave no score from 0 to 10 for {segment.text!r}.")
        return [weight / total for weight in weights]

    def state(self, segment: Segment, distribution: Sequence[float]) -> Statement:
        """The statement for a weighed sentence."""
        score = max(SCORES, key=distribution.__getitem__)
        self.count(output_tokens=self.prompter.count_tokens(format_tag(score)))
        return Statement(
            segment.text,
            self.prompter.settings.confidence(distribution),
            score=score,
            prefix=segment.prefix,
            truncated=segment.truncated,
            sources=self.passages,
        )

    def tag_of(self, score: int) -> str:
        """What later sentences see of a score."""
        return format_tag(score)

    def accept(self, statement: Statement) -> None:
        """Make a scored sentence part of what the model has said."""
        assert statement.score is not None
        self.prose += statement.delta
        self._tagged += self.prompter.escape(statement.delta) + self.tag_of(statement.score)
