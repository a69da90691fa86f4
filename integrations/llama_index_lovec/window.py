"""Making LlamaIndex's chunks of context fit the model's window."""

from llama_index.core import PromptHelper
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.response_synthesizers import BaseSynthesizer

from lovec.frameworks.options import FrameworkOptions
from lovec.retrieval.instruction import INSTRUCTION
from lovec.text.prompts import Prompter
from lovec.types.decoding import Decoding

_SHARE_FOR_QUOTES = 1 / 8


def context_window(options: FrameworkOptions) -> tuple[int, Prompter]:
    """Return the smallest context window, or LlamaIndex's default, and its token counter."""
    window, prompter = options.smallest_window()
    return window or DEFAULT_CONTEXT_WINDOW, prompter


def answer_tokens(options: FrameworkOptions, window: int) -> int:
    """Return the tokens to keep free for an answer: twice its limit, since tags need some too."""
    return min(2 * Decoding.parse(options.decoding).max_new_tokens, window // 2)


def fit_chunks(synthesizer: BaseSynthesizer, options: FrameworkOptions) -> None:
    """Have a synthesizer cut its chunks by the model's own count, with room for lovec's layout.

    It counts with OpenAI's tokenizer, by which a table of numbers can seem half as long. No public
    setting changes that for one LLM alone.
    """
    window, prompter = context_window(options)
    layout = prompter.render(
        INSTRUCTION, [passage.full_text for passage in options.context] or ["."]
    )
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
