"""A model's answers when nobody asks it for tags."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

from lovec import runtime
from lovec.backends.base import Backend, Chunk, Transcript
from lovec.errors import ContextWindowError
from lovec.text.prompts import Prompt, Prompter
from lovec.text.thoughts import close_thought, without_thoughts
from lovec.types.answer import Usage
from lovec.types.decoding import Decoding


class Written(NamedTuple):
    """A reply, whether the token limit ended it, and the chunks that it came in."""

    text: str
    cut_off: bool
    chunks: list[Chunk]

    def mean_logprob(self, start: int, end: int) -> float | None:
        """Return the mean log-probability of a span's tokens, or None if the engine gives none."""
        logprobs, at = [], 0
        for chunk in self.chunks:
            if chunk.logprob is not None and at < end and at + len(chunk.text) > start:
                logprobs.append(chunk.logprob)
            at += len(chunk.text)
        return round(fmean(logprobs), 3) if logprobs else None


class HasModel(Protocol):
    """A `ConfidenceLM` or a `Model`."""

    @property
    def backend(self) -> Backend: ...

    @property
    def prompter(self) -> Prompter: ...


def plain_transcript(
    lm: HasModel, prompt: Prompt, context: Sequence[str] = (), answer: str = ""
) -> Transcript:
    """A prompt for `lm` without the instruction that asks for tags."""
    prompter = lm.prompter.changed(instruction="")
    messages = prompter.messages(prompt, context)
    transcript = Transcript(messages, close_thought(prompter.render_messages(messages)), answer)
    window, used = lm.backend.context_window, prompter.count_tokens(transcript.text)
    if window is not None and used >= window:
        raise ContextWindowError(
            f"A prompt of {used:,} tokens does not fit the model's context window of {window:,}."
        )
    return transcript


async def reply(lm: HasModel, transcript: Transcript, decoding: Decoding) -> Written:
    """Continue a transcript, with no tagging. Thoughts are left out of the text."""
    chunks = [chunk async for chunk in lm.backend.session().continue_text(transcript, decoding)]
    text, cut_off = "".join(c.text for c in chunks), any(c.cut_off for c in chunks)
    if (said := without_thoughts(text)) != text:
        text = said.lstrip()
        chunks = [Chunk(text, cut_off, usage=reported_usage(chunks))]
    return Written(text, cut_off, chunks)


def reported_usage(chunks: Sequence[Chunk]) -> Usage:
    """A reply's tokens as a chat API counted them. Other engines report none."""
    return sum((chunk.usage for chunk in chunks if chunk.usage), Usage())


def write_plain(
    lm: HasModel, transcripts: Sequence[Transcript], decodings: Sequence[Decoding]
) -> list[Written]:
    """`reply` to each transcript, all in one batch."""
    return runtime.run_all(reply(lm, *pair) for pair in zip(transcripts, decodings, strict=True))
