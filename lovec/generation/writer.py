"""Free-form writing: the model's output, taken a scored sentence at a time."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace

from lovec.backends.base import Chunk
from lovec.generation.draft import Turn
from lovec.text.scanner import THINK, Event, TagScanner
from lovec.text.segments import Segmenter
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement


class Writer:
    """Has the model write the sentences of a turn, one for each call of `draft`.

    It is stopped as it opens a tag. The turn then reads the whole distribution of
    the score and writes the tag, so the model decodes none of the rest.

    Attributes:
        least_logprob: That of the least likely token of the last draft, if the backend tells.
    """

    def __init__(self, turn: Turn, decoding: Decoding) -> None:
        self.turn = turn
        self.decoding = decoding
        self.least_logprob = 0.0
        self._requests = 0
        self._chunks: AsyncGenerator[Chunk] | None = None
        self._scanner = TagScanner()
        self._start()

    @property
    def tokens_left(self) -> int:
        """What the accepted sentences have left of `max_new_tokens`."""
        spent = self.turn.prompter.count_tokens(self.turn.thought + self.turn.prose)
        return self.decoding.max_new_tokens - spent

    async def draft(self) -> Statement | None:
        """The next sentence with its score, or None at the end. It is not yet accepted."""
        self.least_logprob = 0.0
        while not self._segmenter.ready and not self._ended:
            await self._read()
        if not self._segmenter.ready:
            self.turn.answer.suffix = self._segmenter.pending.rstrip()
            return None
        segment = self._segmenter.ready.popleft()
        if not self.turn.prose:
            segment = replace(segment, prefix=segment.prefix.lstrip())
        self.turn.count(
            output_tokens=self.turn.prompter.count_tokens(segment.prefix + segment.text)
        )
        return await self.turn.score(segment)

    async def rewind(self) -> None:
        """Forget all that was written after the last accepted sentence."""
        await self.aclose()
        self._start()

    async def aclose(self) -> None:
        """Stop the decoding that is under way."""
        chunks, self._chunks = self._chunks, None
        if chunks is not None:
            await chunks.aclose()

    def _start(self) -> None:
        self._segmenter = Segmenter(
            steered=self.turn.backend.continues_answers,
            stop=self.decoding.stop,
            written=self.turn.prose,
        )
        self._ended = self.turn.answer.truncated = False

    async def _read(self) -> None:
        """Take one chunk from the model."""
        self._chunks = self._chunks or self._request()
        if self._chunks is None:
            return await self._end(cut_off=True)
        chunk = await anext(self._chunks, None)
        if chunk is not None:
            self.least_logprob = min(self.least_logprob, chunk.logprob or 0.0)
            if chunk.usage:
                self.turn.answer.usage += chunk.usage
            self._feed(self._scanner.feed(chunk.text))
        cut_off = chunk is not None and chunk.cut_off
        if self._segmenter.paused and not self._segmenter.stopped:
            self.turn.thought += self._scanner.thought
            await self.aclose()
        elif self._segmenter.stopped or cut_off or chunk is None:
            self._feed(self._scanner.finish(cut_off=cut_off))
            self.turn.thought += self._scanner.thought
            await self._end(cut_off=cut_off and not self._segmenter.stopped)

    def _request(self) -> AsyncGenerator[Chunk] | None:
        """Start the model where it left off, or return None if no tokens are left."""
        turn, decoding = self.turn, self.decoding
        pending = turn.prompter.escape(self._segmenter.pending)
        allowed = self.tokens_left - turn.prompter.count_tokens(pending)
        budget = int(min(allowed, turn.room(pending)))
        if budget < 1:
            return None
        transcript = turn.transcript(pending)
        self._scanner = TagScanner(thinking=transcript.text.rstrip().endswith(THINK), begun=pending)
        seed = None if decoding.seed is None else decoding.seed + self._requests
        self._requests += 1
        return turn.session.continue_text(
            transcript, Decoding(max_new_tokens=budget, temperature=decoding.temperature, seed=seed)
        )

    def _feed(self, events: Iterable[Event]) -> None:
        for event in events:
            if self._segmenter.paused:
                return
            self._segmenter.feed(event)

    async def _end(self, *, cut_off: bool) -> None:
        await self.aclose()
        self._segmenter.finish(cut_off=cut_off and not self._scanner.holds_part_of_tag)
        self._ended, self.turn.answer.truncated = True, cut_off
