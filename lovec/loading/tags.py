"""Checking that a model which should write confidence tags does so."""

from __future__ import annotations

import sys
import traceback
import warnings
from itertools import takewhile

from lovec import runtime
from lovec.backends.base import Backend, Transcript
from lovec.errors import ModelLoadError, UncalibratedWarning
from lovec.text.prompts import Prompter
from lovec.text.tags import OPEN
from lovec.text.thoughts import close_thought
from lovec.types.decoding import Decoding

_NOT_THE_USERS = {
    *sys.stdlib_module_names,
    *("lovec", "langchain_lovec", "llama_index_lovec"),
    *("langchain", "langchain_core", "langgraph", "llama_index", "llama_index_instrumentation"),
    "pydantic",
}
"""The packages that may stand between a user's call and the loading of a model."""


async def writes_tags(backend: Backend, prompter: Prompter) -> bool:
    """Whether the model follows a finished sentence with a tag, as every trained one does."""
    question = "What is the capital of France?"
    prompt = close_thought(prompter.render(question))
    transcript = Transcript(prompter.messages(question), prompt, "The capital of France is Paris.")
    chunks = backend.session().continue_text(transcript, Decoding(max_new_tokens=6))
    return OPEN in "".join([chunk.text async for chunk in chunks])


def require_tags(backend: Backend, prompter: Prompter, name: str) -> None:
    """Raise `ModelLoadError` if the model called `name` writes no tags."""
    if not runtime.run(writes_tags(backend, prompter)):
        raise ModelLoadError(
            f"The adapter of '{name}' was not applied: its settings are those of a trained model, "
            "but it writes no confidence tags. Check that the engine has LoRA enabled, and that "
            "the name is the adapter's and not its base model's."
        )


def warn_if_uncalibrated(prompter: Prompter, reason: str) -> None:
    """Warn of a model that is only asked for tags, unless it was calibrated as such.

    The warning names the user's own line, through however many of lovec's calls it came.
    """
    settings = prompter.settings
    if settings.scorer is None and (settings.trained or settings.calibrator is None):
        frames = traceback.walk_stack(sys._getframe())
        packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
        level = 1 + len(list(takewhile(_NOT_THE_USERS.__contains__, packages)))
        warnings.warn(f"Scores are uncalibrated: {reason}.", UncalibratedWarning, stacklevel=level)
