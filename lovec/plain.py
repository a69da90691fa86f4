"""Models that nobody asks for tags: those that are labelled, that judge, or are compared with."""

import warnings
from pathlib import Path
from typing import Any

from lovec.backends.plain import Written, plain_transcript, reply, write_plain
from lovec.errors import InputError, UncalibratedWarning
from lovec.loading.engines import Engine
from lovec.model import ConfidenceLM

__all__ = ["Written", "load_base", "load_plain", "plain_transcript", "reply", "write_plain"]


def load_plain(
    model: str | Path,
    url: str | None = None,
    backend: Engine | None = "transformers",
    **options: Any,
) -> ConfidenceLM:
    """A model that need not be trained to score: in this process, or behind a chat API."""
    with warnings.catch_warnings(action="ignore", category=UncalibratedWarning):
        if url is None:
            return ConfidenceLM.from_pretrained(model, backend=backend, **options)
        return ConfidenceLM.from_server(url, str(model), api="chat", scorer="tags", **options)


def load_base(lm: ConfidenceLM, name: str | None = None, **options: Any) -> ConfidenceLM:
    """The model that `lm` was trained from, which is `lm` itself if it is untrained."""
    if name is None and not lm.settings.trained:
        return lm
    if name is None:
        options = {"revision": lm.settings.base_revision, **options}
    if (name := name or lm.settings.base_model) is None:
        raise InputError(f"The settings of {lm.name} don't name its base model: pass --base-model.")
    return load_plain(name, **options)
