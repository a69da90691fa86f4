"""A model's answers when nobody asks it for tags: what is labelled, and what is compared with."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lovec import runtime
from lovec.backends.base import Chunk, Transcript
from lovec.errors import ContextWindowError, InputError, UncalibratedWarning
from lovec.loading import Engine
from lovec.model import ConfidenceLM
from lovec.text.prompts import Prompt
from lovec.types.decoding import Decoding


class Written(NamedTuple):
    """A reply, whether the token limit ended it, and the chunks that it came in."""

    text: str
    cut_off: bool
    chunks: list[Chunk]

    def mean_logprob(self, start: int, end: int) -> float | None:
        """That of the tokens in a span of the text, if the backend tells."""
        logprobs, at = [], 0
        for chunk in self.chunks:
            if chunk.logprob is not None and at < end and at + len(chunk.text) > start:
                logprobs.append(chunk.logprob)
            at += len(chunk.text)
        return round(fmean(logprobs), 3) if logprobs else None


def load_plain(
    model: str | Path, url: str | None = None, backend: Engine = "transformers", **options: Any
) -> ConfidenceLM:
    """A model that need not be trained to score: in this process, or behind a chat API."""
    with warnings.catch_warnings(action="ignore", category=UncalibratedWarning):
        if url is None:
            return ConfidenceLM.from_pretrained(model, backend=backend, **options)
        return ConfidenceLM.from_server(url, str(model), api="chat", **options)


def load_base(lm: ConfidenceLM, name: str | None = None) -> ConfidenceLM:
    """The model that `lm` was trained from, which is `lm` itself if it is untrained."""
    if name is None and not lm.settings.trained:
        return lm
    if (name := name or lm.settings.base_model) is None:
        raise InputError(f"The settings of {lm.name} don't name its base model: pass --base-model.")
    return load_plain(name)


def plain_transcript(
    lm: ConfidenceLM, prompt: Prompt, context: Sequence[str] = (), answer: str = ""
) -> Transcript:
    """A prompt for `lm` without the instruction that asks for tags."""
    prompter = lm.prompter.changed(instruction="")
    messages = prompter.messages(prompt, context)
    transcript = Transcript(messages, prompter.render_messages(messages), answer)
    window, used = lm.backend.context_window, prompter.count_tokens(transcript.text)
    if window is not None and used >= window:
        raise ContextWindowError(
            f"A prompt of {used:,} tokens does not fit the context window of {lm.name}, {window:,}."
        )
    return transcript


async def reply(lm: ConfidenceLM, transcript: Transcript, decoding: Decoding) -> Written:
    """Continue a transcript, with no tagging."""
    chunks = [chunk async for chunk in lm.backend.session().continue_text(transcript, decoding)]
    return Written("".join(c.text for c in chunks), any(c.cut_off for c in chunks), chunks)


def write_plain(
    lm: ConfidenceLM, transcripts: Sequence[Transcript], decodings: Sequence[Decoding]
) -> list[Written]:
    """`reply` to each transcript, all in one batch."""
    return runtime.run_all(reply(lm, *pair) for pair in zip(transcripts, decodings, strict=True))
