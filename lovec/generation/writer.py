"""A model's output, taken a sentence at a time."""

import re
import warnings
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from dataclasses import replace

from lovec.backends.base import Chunk
from lovec.errors import BackendError, InputError
from lovec.generation.draft import Draft
from lovec.text.scanner import Event, TagScanner
from lovec.text.segments import Segment, Segmenter
from lovec.text.thoughts import ThoughtFilter, WasThought, closer_for
from lovec.types.answer import Usage
from lovec.types.decoding import Decoding
from lovec.types.statement import Statement

_NOTHING_TO_ADD = {"nothing", "nothing to add", "nothing more to add", "the answer is complete"}
_THINKING_TOKENS = 8192


class Writer:
    """Has the model write the sentences of a draft, one for each call of `write`.

    A model without tags writes on undisturbed. One with tags is stopped as it opens one, if it can
    go on from there: the scorer then reads the whole distribution, and the draft fills the tag in.

    Attributes:
        least_logprob: That of the least likely token of the last sentence, if the backend tells.
    """

    def __init__(self, draft: Draft, decoding: Decoding) -> None:
        draft.model.check(decoding)
        if decoding.extra_body and not getattr(draft.model.backend, "is_server", False):
            raise InputError("extra_body is for servers, and this model runs in this process.")
        draft.note_handling(decoding.extra_body)
        self.draft, self.decoding = draft, decoding
        self.least_logprob = 0.0
        self._model, self._continues = draft.model, draft.model.continues_answers
        self._requests = 0
        self._earlier_thought = self._last_prefix = self._json = ""
        self._chunks: AsyncGenerator[Chunk] | None = None
        self._scanner = TagScanner()
        self._start()

    @property
    def tokens_left(self) -> int:
        """How many of `max_new_tokens` are left after the thoughts and accepted sentences."""
        spent = self._model.prompter.count_tokens(self._view.thought + self.draft.prose)
        return max(self.decoding.max_new_tokens - spent, 0)

    async def write(self) -> Statement | None:
        """Return the next sentence with its score, or None at the end. It is not yet accepted."""
        self.least_logprob = 0.0
        while (segment := await self._next_segment()) and (
            self.decoding.wants_json or self._adds_nothing(segment)
        ):
            self._json += segment.prefix + segment.text if self.decoding.wants_json else ""
        if segment is None:
            self._finish_answer()
            return None
        if not self.draft.prose and (self._model.tagged or self._scanner.thoughts.thought):
            segment = replace(segment, prefix=segment.prefix.lstrip())
        elif self._said and len(self.draft.accepted) == len(self._said):
            segment = replace(segment, prefix=self._last_prefix)  # A new reply has no layout.
        self._last_prefix = segment.prefix
        self.draft.count(written=segment.prefix + segment.text)
        return await self.draft.score(segment)

    async def rewind(self) -> None:
        """Forget all that was written after the last accepted sentence."""
        await self.aclose()
        if not self.draft.accepted:
            self._view.thought = ""
        self.draft.answer.tool_calls, self.draft.answer.finish_reason = [], None
        self._start()

    async def aclose(self) -> None:
        """Stop the decoding that is under way."""
        chunks, self._chunks = self._chunks, None
        if chunks is not None:
            await chunks.aclose()

    def _start(self) -> None:
        """Expect a reply that goes on from the accepted sentences."""
        draft, is_steered = self.draft, self._model.tagged and self._continues
        self._segmenter = Segmenter(
            steered=is_steered, stop=self.decoding.stop, written=draft.prose
        )
        # What a chat API said in its earlier replies, and may say again.
        self._said = [] if self._continues else [_gist(s.text) for s in draft.accepted]
        self._view = draft.views[0]
        self._view.may_think = True
        self._ended = self._has_thought = draft.answer.truncated = False

    def _adds_nothing(self, segment: Segment) -> bool:
        """Whether a chat model that was asked to go on repeats itself, or says that it is done."""
        gist = _gist(segment.text)
        begins_again = segment.truncated and any(said.startswith(gist) for said in self._said)
        return bool(self._said) and (begins_again or gist in self._said or gist in _NOTHING_TO_ADD)

    async def _next_segment(self) -> Segment | None:
        while not self._segmenter.ready and not self._ended:
            await self._read()
        return self._segmenter.ready.popleft() if self._segmenter.ready else None

    async def _read(self) -> None:
        """Take one chunk from the model."""
        self._chunks = self._chunks or self._request()
        if self._chunks is None:
            return await self._end(cut_off=True)
        if chunk := await anext(self._chunks, None):
            self._record(chunk)
            self._feed(self._scanner.feed(chunk.text))
        segmenter, thoughts = self._segmenter, self._scanner.thoughts
        has_default_limit = self._continues and not self.decoding.has_limit
        if thoughts.thinking and has_default_limit and not self.draft.accepted:
            self.decoding = self.decoding.model_copy(update={"max_new_tokens": _THINKING_TOKENS})
            return await self.rewind()
        cut_off = chunk is not None and chunk.cut_off
        if segmenter.paused and not segmenter.stopped:
            await self.aclose()
        # A chat API that ignores a stop string is read to its end, since its usage comes last.
        elif chunk is None or cut_off or (segmenter.stopped and self._continues):
            self._feed(self._scanner.finish(cut_off=cut_off))
            await self._end(cut_off=cut_off and not self._segmenter.stopped)
        if self._continues:  # A chat API is not sent its thoughts back.
            self._view.thought = self._earlier_thought + thoughts.thought

    def _record(self, chunk: Chunk) -> None:
        """Keep all that a chunk holds beside its text."""
        answer = self.draft.answer
        self.least_logprob = min(self.least_logprob, chunk.logprob or 0.0)
        self._has_thought |= chunk.thought
        answer.tool_calls += chunk.tool_calls
        answer.usage += chunk.usage or Usage()
        answer.finish_reason = chunk.finish_reason

    def _request(self) -> AsyncGenerator[Chunk] | None:
        """Start the model where it left off, or return None if no tokens are left."""
        prompter, decoding = self._model.prompter, self.decoding
        pending = prompter.escape(self._segmenter.pending)
        left = min(self.tokens_left - prompter.count_tokens(pending), self.draft.room(pending))
        limit = {"max_new_tokens": int(left)} if decoding.has_limit or self._continues else {}
        if limit and left < 1:
            return None
        transcript = self.draft.views[0].transcript(pending)
        self._earlier_thought = self._view.thought
        thoughts = (
            ThoughtFilter(closer_for(transcript.text), begun=transcript.answer)
            if self._continues
            else ThoughtFilter(
                getattr(self._model.backend, "unopened_closer", None), suspected=True
            )
        )
        self._scanner = TagScanner(thoughts=thoughts, tags=self._model.tagged)
        seed = None if decoding.seed is None else decoding.seed + self._requests
        self._requests += 1
        return self._view.session.continue_text(
            transcript, decoding.model_copy(update={**limit, "seed": seed})
        )

    def _feed(self, events: Iterable[Event | WasThought]) -> None:
        for event in events:
            if isinstance(event, WasThought):
                self._take_back(event.closer)
            elif not self._segmenter.paused:
                self._segmenter.feed(event)

    def _take_back(self, closer: str) -> None:
        """Drop the reply so far, which a closing marker has shown to be a thought."""
        draft, continues = self.draft, self._continues
        if not continues:
            self._expect(closer)
        if len(draft.accepted) > len(self._said):
            draft.answer.clear()
            if draft.is_live:
                raise BackendError(
                    f"The reply began with a thought that only its end, {closer}, gave away, so "
                    "the statements so far were no answer. Turn on the server's reasoning parser"
                    f"{'' if continues else ', or ask again: such thoughts are now held back'}."
                )
            self._earlier_thought = self._view.transcript().answer if continues else ""
            draft.start_over()
        self._start()

    async def _end(self, *, cut_off: bool) -> None:
        """Make the rest of the text ready, and note in the answer how it ended."""
        await self.aclose()
        answer, thoughts = self.draft.answer, self._scanner.thoughts
        self._segmenter.finish(cut_off=cut_off and not self._scanner.holds_part_of_tag)
        self._ended, answer.truncated = True, cut_off or thoughts.thinking
        if self._segmenter.stopped or not answer.finish_reason:
            answer.finish_reason = "length" if answer.truncated else "stop"
        if not (self._continues or thoughts.thought):
            self._expect(None)

    def _expect(self, closer: str | None) -> None:
        """Note on the backend what ends the thought that its next reply may begin with."""
        with suppress(AttributeError):  # A user's engine may be frozen.
            self._model.backend.unopened_closer = closer

    def _finish_answer(self) -> None:
        """Add the last layout. An empty answer is marked, and a warning says why it is empty."""
        draft, answer, rest = self.draft, self.draft.answer, self._json + self._segmenter.pending
        answer.suffix = rest.rstrip() if self._model.tagged else rest
        if draft.accepted or answer.tool_calls or self._segmenter.stopped or rest.strip():
            return
        reason = "the model's reply had no text"
        if self._has_thought or self._scanner.thoughts.thought:
            reason = "the model only thought. Raise max_new_tokens, or turn thinking off"
        elif answer.truncated:
            reason = "the token limit or the server's filter ended it before any text"
        answer.truncated = True
        warnings.warn(f"The answer is empty: {reason}.", RuntimeWarning, stacklevel=1)


def _gist(sentence: str) -> str:
    """Return the words of a sentence, without their case and punctuation."""
    return " ".join(re.findall(r"\w+", sentence.casefold()))
