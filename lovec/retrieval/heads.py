"""The fitted heads that decide whether to search, and whether passages answer a question.

A probe's folder may hold heads that read its model's states. For any that it lacks, and for every
other scorer, bundled heads read a small encoder's.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from lovec import runtime
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE, loading
from lovec.checkpoints.settings import check_version
from lovec.errors import ModelLoadError
from lovec.files import replace_file
from lovec.retrieval.readers import read_encoded, read_states
from lovec.scorers.base import Claim, Scorer, model_of
from lovec.scorers.signals import linear, sigmoid

FORMAT_VERSION = 1
ENCODER_HEADS = Path(__file__).with_name("encoder.safetensors")


async def weigh(scorer: Scorer | None, claim: Claim, *names: str) -> list[float]:
    """Return the chance that each of the named heads gives.

    Args:
        scorer: The answer's scorer. If it is a probe with these heads, its model reads the claim.
            Otherwise, and with None, the encoder does.
        claim: A chat whose last message stands alone, and for the head `answers` its passages.
        names: `needs_search` and `small_talk`, or `answers`.
    """
    model, weights = (model_of(scorer), own_weights(scorer)) if scorer else (None, {})
    if model and weights.keys() >= set(names):
        rows = (await read_states(model, claim))[None]
    else:
        weights = load_weights(ENCODER_HEADS)
        rows = await runtime.in_thread(read_encoded, claim)
    if any(weights[name].shape != (rows.shape[1] + 1,) for name in names):
        raise ModelLoadError(
            f"The probe's {RETRIEVAL_FILE} is for another model. `lovec fit` makes a new one."
        )
    return [float(sigmoid(linear(weights[name], rows)).max()) for name in names]


def own_weights(scorer: Scorer) -> dict[str, np.ndarray]:
    """Return the weights of the heads in a probe's folder. Other scorers have none."""
    folder = model_of(scorer) and getattr(getattr(scorer, "scorer", scorer), "folder", None)
    file = folder and Path(folder, RETRIEVAL_FILE)
    return load_weights(file) if file and file.exists() else {}


def load_weights(file: Path) -> dict[str, np.ndarray]:
    """Return the weights of each head in a file that `save_weights` wrote."""
    with loading(f"the retrieval heads in {file}"), safe_open(file, "numpy") as stored:
        check_version(json.loads(stored.metadata()["lovec"]), FORMAT_VERSION)
        weights = {name: stored.get_tensor(name) for name in stored.offset_keys()}
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise ValueError("the weights are damaged")
    return weights


def save_weights(weights: Mapping[str, np.ndarray], file: Path) -> None:
    """Write each head's weights to a file, whole or not at all."""
    header = json.dumps({"format_version": FORMAT_VERSION})
    replace_file(file, save(dict(weights), {"lovec": header}))
