"""A model that says what a test tells it to."""

import re
from itertools import pairwise

from lovec import ConfidenceLM, Settings
from lovec.backends.base import Chunk
from lovec.text.prompts import Prompter
from lovec.text.tags import CLOSE, SCORE_PREFIX, format_tag


def tagged(*sentences):
    """Script pieces from (text, score) pairs."""
    return [(" " if i else "") + text + format_tag(s) for i, (text, s) in enumerate(sentences)]


class ScriptedBackend:
    """Writes a script: one piece of raw output for each sentence, or a function from the prompt.

    It gives a sentence the score that the script has after it, and any other sentence a 5.
    """

    def __init__(
        self, script, tokenizer, *, cuts=None, continues_answers=True, context_window=2048
    ):
        self.script = script if callable(script) else lambda _: script
        self.tokenizer = tokenizer
        self.cuts = cuts
        self.continues_answers = continues_answers
        self.context_window = context_window
        self.seen = []
        self.chunks_sent = 0
        self.open_streams = 0

    def session(self):
        return self

    async def close(self):
        pass

    def continuation(self, prompt, answer, max_tokens):
        """The tokens that follow `answer`, and whether the limit cut them."""
        answer = answer.rpartition("</think>")[2]
        rest = "".join(self.script(prompt)[answer.count(CLOSE) :])
        rest = rest[len(answer.rpartition(CLOSE)[2]) :]
        encoded = self.tokenizer(
            rest, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ends = [end for _, end in encoded["offset_mapping"]]
        text = rest[: ends[max_tokens - 1]] if len(ends) > max_tokens else rest
        cuts = sorted({cut for cut in self.cuts or ends if cut < len(text)} | {0, len(text)})
        return [text[a:b] for a, b in pairwise(cuts)], len(ends) > max_tokens

    def score_of(self, prompt, answer):
        sentence = answer.removesuffix(SCORE_PREFIX).rpartition(CLOSE)[2]
        sentence = sentence.rpartition("</think>")[2].strip()
        pattern = re.escape(sentence + SCORE_PREFIX) + r"(\d+) </"
        found = re.search(pattern, "".join(self.script(prompt)))
        return int(found[1]) if found and int(found[1]) <= 10 else 5

    async def continue_text(self, transcript, sampling):
        self.seen.append(transcript.text)
        chunks, cut_off = self.continuation(
            transcript.prompt, transcript.answer, sampling.max_tokens
        )
        self.open_streams += 1
        try:
            for text in chunks:
                self.chunks_sent += 1
                yield Chunk(text)
            yield Chunk("", cut_off=cut_off)
        finally:
            self.open_streams -= 1

    async def probabilities(self, transcript, candidates):
        self.seen.append(transcript.text)
        score = self.score_of(transcript.prompt, transcript.answer)
        return [float(i == score) for i in range(len(candidates))]


def scripted_lm(script, tokenizer, **options):
    backend = ScriptedBackend(script, tokenizer, **options)
    return ConfidenceLM(backend, Prompter(Settings(), tokenizer), "scripted")


QUESTION = "Who was Ada Lovelace?"
PASSAGE = "Ada Lovelace was born in London in 1815."
FIRST, WRONG, RIGHT, LAST = (
    "She was a mathematician.",
    "She was born in Rome.",
    "She was born in London.",
    "She worked with Babbage.",
)


def learns_from_passage(prompt):
    """A script with one unsure sentence, which the right passage mends."""
    return tagged((FIRST, 9), (RIGHT, 10) if PASSAGE in prompt else (WRONG, 2), (LAST, 8))
