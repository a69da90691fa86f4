"""A writer, a scorer and a retriever for the tests of `AdaptiveRAG` with a scorer of its own."""

from lovec import ConfidenceLM, Passage, Score, Settings, Span
from lovec.text.prompts import Prompter
from tests.fakes import ScriptedBackend

QUESTION = "How long do refunds take?"
REFUNDS = Passage("We accept cards. Refunds take 14 days.", metadata={"source": "billing.md"})
OTHER = Passage("The office is in Oslo.")
RIGHT, WRONG, REFUSAL = "Refunds take 14 days.", "Refunds take 3 days.", "I don't know."


class Retriever:
    def __init__(self, *results):
        self.results, self.queries = results, []

    def __call__(self, query):
        self.queries.append(query)
        return self.results[min(len(self.queries), len(self.results)) - 1]


class Quoted:
    """Sure of what a passage says to the letter, and doubtful of any other sentence's digits."""

    def score(self, claim):
        if claim.text == REFUSAL:
            return Score(0.1, kind="refusal")
        if claim.text.endswith(("!", "?")):
            return Score(0.9, kind="no_claim")
        if any(claim.text in passage.text for passage in claim.passages):
            return 0.9
        return Score(0.1, [Span(i, i + 1, 0.1) for i, c in enumerate(claim.text) if c.isdigit()])


class _Guessing(ScriptedBackend):
    """Replies with `guess` when it is asked for one. That request is not among those `seen`."""

    def __init__(self, script, tokenizer, guess="", **options):
        super().__init__(script, tokenizer, **options)
        self._guesser = ScriptedBackend([guess], tokenizer)

    def continue_text(self, transcript, sampling):
        backend = self._guesser if "A manual has" in transcript.prompt else super()
        return backend.continue_text(transcript, sampling)


def plain_lm(script, tokenizer, scorer=None, **options):
    """A model that writes a script, without tags. It has no guess, unless it is given one."""
    backend = _Guessing(script, tokenizer, **options)
    prompter = Prompter(Settings(trained=False, scorer="object:Quoted"), tokenizer)
    return ConfidenceLM(backend, prompter, "plain", scorer=scorer or Quoted())
