"""A model's output, taken a sentence at a time."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace

from lovec.backends.base import Chunk
from lovec.generation.draft import Draft
from lovec.text.scanner import THINK, Event, TagScanner
from lovec.text.segments import Segment, Segmenter
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement


class Writer:
    """Has the model write the sentences of a draft, one for each call of `write`.

    A model without tags writes on undisturbed. One with tags is stopped as it opens one, if it can
    go on from there: the scorer then reads the whole distribution, and the draft fills the tag in.

    Attributes:
        least_logprob: That of the least likely token of the last sentence, if the backend tells.
    """

    def __init__(self, draft: Draft, decoding: Decoding) -> None:
        self.draft = draft
        self.decoding = decoding
        self.least_logprob = 0.0
        self._model = draft.model
        self._view = draft.views[0]
        self._requests = 0
        self._earlier_thought = ""
        self._chunks: AsyncGenerator[Chunk] | None = None
        self._scanner = TagScanner()
        self._start()

    @property
    def tokens_left(self) -> int:
        """What the accepted sentences have left of `max_new_tokens`."""
        spent = self._model.prompter.count_tokens(self._view.thought + self.draft.prose)
        return self.decoding.max_new_tokens - spent

    async def write(self) -> Statement | None:
        """The next sentence with its score, or None at the end. It is not yet accepted."""
        self.least_logprob = 0.0
        while (segment := await self._next_segment()) and segment.text in self._said:
            pass  # Asked to go on, a chat model often starts over.
        if segment is None:
            rest = self._segmenter.pending
            self.draft.answer.suffix = rest.rstrip() if self._model.tagged else rest
            return None
        if not self.draft.prose and (self._model.tagged or self._scanner.thought):
            segment = replace(segment, prefix=segment.prefix.lstrip())
        self.draft.count(written=segment.prefix + segment.text)
        return await self.draft.score(segment)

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
        draft, continues = self.draft, self._model.continues_answers
        self._segmenter = Segmenter(
            steered=self._model.tagged and continues, stop=self.decoding.stop, written=draft.prose
        )
        self._said = set() if continues else {statement.text for statement in draft.accepted}
        self._ended = draft.answer.truncated = False

    async def _next_segment(self) -> Segment | None:
        while not self._segmenter.ready and not self._ended:
            await self._read()
        return self._segmenter.ready.popleft() if self._segmenter.ready else None

    async def _read(self) -> None:
        """Take one chunk from the model."""
        self._chunks = self._chunks or self._request()
        if self._chunks is None:
            return await self._end(cut_off=True)
        chunk = await anext(self._chunks, None)
        if chunk is not None:
            self.least_logprob = min(self.least_logprob, chunk.logprob or 0.0)
            if chunk.usage:
                self.draft.answer.usage += chunk.usage
            self._feed(self._scanner.feed(chunk.text))
        cut_off = chunk is not None and chunk.cut_off
        if self._segmenter.paused and not self._segmenter.stopped:
            await self.aclose()
        elif self._segmenter.stopped or cut_off or chunk is None:
            self._feed(self._scanner.finish(cut_off=cut_off))
            await self._end(cut_off=cut_off and not self._segmenter.stopped)
        self._view.thought = self._earlier_thought + self._scanner.thought

    def _request(self) -> AsyncGenerator[Chunk] | None:
        """Start the model where it left off, or return None if no tokens are left."""
        prompter, decoding = self._model.prompter, self.decoding
        pending = prompter.escape(self._segmenter.pending)
        allowed = self.tokens_left - prompter.count_tokens(pending)
        budget = int(min(allowed, self.draft.room(pending)))
        if budget < 1:
            return None
        transcript = self.draft.views[0].transcript(pending)
        self._earlier_thought = self._view.thought
        self._scanner = TagScanner(
            thinking=transcript.text.rstrip().endswith(THINK),
            begun=pending,
            tags=self._model.tagged,
        )
        seed = None if decoding.seed is None else decoding.seed + self._requests
        self._requests += 1
        request = decoding.model_copy(update={"max_new_tokens": budget, "seed": seed})
        return self._view.session.continue_text(transcript, request)

    def _feed(self, events: Iterable[Event]) -> None:
        for event in events:
            if self._segmenter.paused:
                return
            self._segmenter.feed(event)

    async def _end(self, *, cut_off: bool) -> None:
        await self.aclose()
        self._segmenter.finish(cut_off=cut_off and not self._scanner.holds_part_of_tag)
        self._ended, self.draft.answer.truncated = True, cut_off
