"""The base model on its own, as the other side of a comparison."""

import asyncio
import warnings
from collections.abc import Sequence

from lovec import runtime
from lovec.backends.base import Sampling, Transcript
from lovec.errors import UncalibratedWarning
from lovec.model import ConfidenceLM


def load_base(lm: ConfidenceLM) -> ConfidenceLM:
    """The model that `lm` was trained from."""
    with warnings.catch_warnings(action="ignore", category=UncalibratedWarning):
        return ConfidenceLM.from_pretrained(lm.settings.base_model or lm.name)


def write_plain(
    lm: ConfidenceLM, prompts: Sequence[str], samplings: Sequence[Sampling]
) -> list[tuple[str, bool]]:
    """Continue rendered prompts in one batch, with no tagging: (text, whether it was cut off)."""

    async def one(prompt: str, sampling: Sampling) -> tuple[str, bool]:
        stream = lm.backend.session().continue_text(Transcript([], prompt), sampling)
        chunks = [chunk async for chunk in stream]
        return "".join(chunk.text for chunk in chunks), any(chunk.cut_off for chunk in chunks)

    async def together() -> list[tuple[str, bool]]:
        return await asyncio.gather(*map(one, prompts, samplings))

    return runtime.run(together())
