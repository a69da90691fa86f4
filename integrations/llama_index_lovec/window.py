"""Making LlamaIndex's chunks of context fit the model's window."""

from llama_index.core import PromptHelper
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.response_synthesizers import BaseSynthesizer

from lovec import ConfidenceLM
from lovec.retrieval.grounded import INSTRUCTION
from lovec.retrieval.options import FrameworkOptions
from lovec.scorers.base import model_of
from lovec.text.prompts import Prompter

_SHARE_FOR_QUOTES = 1 / 8


def narrowest(lm: ConfidenceLM) -> tuple[int, Prompter]:
    """The smaller window of the writer and the scorer, and what counts its tokens."""
    window, reader = lm.backend.context_window or DEFAULT_CONTEXT_WINDOW, model_of(lm.scorer)
    if reader is not None and (other := reader.backend.context_window) and other <= window:
        return other, reader.prompter
    return window, lm.prompter


def answer_tokens(options: FrameworkOptions, window: int) -> int:
    """The room to keep for an answer. The tags need some too."""
    return int(min(2 * options.max_tokens, window // 2))


def fit_chunks(synthesizer: BaseSynthesizer, options: FrameworkOptions) -> None:
    """Have a synthesizer cut its chunks by the model's own count, with room for lovec's layout.

    It counts with OpenAI's tokenizer, by which a table of numbers can seem half as long. No public
    setting changes that for one LLM alone.
    """
    window, prompter = narrowest(options.load())
    layout = prompter.render(INSTRUCTION, [passage.text for passage in options.context] or ["."])
    room = window - prompter.count_tokens(layout) - int(window * _SHARE_FOR_QUOTES)
    given = synthesizer._prompt_helper
    synthesizer._prompt_helper = PromptHelper(
        context_window=min(given.context_window, room),
        num_output=answer_tokens(options, window),
        chunk_overlap_ratio=given.chunk_overlap_ratio,
        chunk_size_limit=given.chunk_size_limit,
        tokenizer=prompter.tokenizer and (lambda text: [0] * prompter.count_tokens(text)),
        separator=given.separator,
    )
