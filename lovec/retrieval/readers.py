"""Turning a question, with or without passages, into the numbers that a head weighs."""

import threading
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from lovec.backends.view import Model
from lovec.checkpoints.checkpoint import load_tokenizer, loading
from lovec.retrieval.queries import last_questions
from lovec.scorers.base import Claim
from lovec.scorers.reading import read_end
from lovec.text.thoughts import close_thought

ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
_ENCODER_REVISION = "1427fd652930e4ba29e8149678df786c240d8825"
_ENCODER_TOKENS = 512
_ENCODER_LAYERS = (8, 10, 12)
_encoder_lock = threading.Lock()

_CUE = "Does the context answer that question?"
_POOLED_TOKENS = 8


async def read_states(model: Model, claim: Claim) -> np.ndarray:
    """Return a local model's states at the end of the prompt for a claim's chat and passages.

    The row has the last token, the mean of the last eight, and the mean of the eight before. All
    but the cue is the writer's own prompt, so a model that goes on to write reads nothing twice.
    """
    view = replace(claim, instruction=_CUE if claim.passages else "").view(model)
    prompt = close_thought(view.transcript().prompt)
    states = await read_end(model, prompt, 2 * _POOLED_TOKENS, view.session)
    earlier, later = np.array_split(states, 2)
    return np.concatenate([states[-1], later.mean(axis=0), earlier.mean(axis=0)], axis=None)


def read_encoded(claim: Claim) -> np.ndarray:
    """Return the small encoder's mean states of the question: a row for each passage, or one alone.

    The user's message before the question counts as its start. A passage that is longer than
    the encoder's window gives a row for each of its parts.
    """
    import torch

    with _encoder_lock:
        tokenizer, encoder = _load_encoder()
        question = " ".join(last_questions(claim.messages)).strip()
        texts = [question, *(passage.full_text for passage in claim.passages)]
        asked, *passages = tokenizer(
            texts, add_special_tokens=False, split_special_tokens=True, verbose=False
        )["input_ids"]
    end, rows = tokenizer.sep_token_id, []
    asked = [tokenizer.cls_token_id, *asked[-_ENCODER_TOKENS // 4 :], end]
    size = _ENCODER_TOKENS - len(asked) - 2
    parts = [
        [end, *ids[at : at + size], end] for ids in passages for at in range(0, len(ids), size)
    ]
    for part in parts or [[]]:
        states = encoder(torch.tensor([asked + part]), output_hidden_states=True).hidden_states
        rows.append(torch.cat([states[n][0, 1 : len(asked) - 1].mean(0) for n in _ENCODER_LAYERS]))
    return torch.stack(rows).nan_to_num().numpy()


def relevance(sentence: str, quote: str) -> float:
    """Return the small encoder's own score of how far a quote bears on a sentence."""
    with _encoder_lock:
        tokenizer, encoder = _load_encoder()
        pair = tokenizer(
            sentence, quote, truncation=True, max_length=_ENCODER_TOKENS, return_tensors="pt"
        )
    return float(encoder(**pair).logits)


@cache
def _load_encoder() -> tuple[Any, Any]:
    """Return its tokenizer and its model, which is small enough to stay on the CPU."""
    from transformers import AutoModelForSequenceClassification

    with loading(f"{ENCODER}, which weighs questions and passages"):
        model = AutoModelForSequenceClassification.from_pretrained(
            ENCODER, revision=_ENCODER_REVISION
        )
    tokenizer = load_tokenizer(ENCODER, revision=_ENCODER_REVISION)
    return tokenizer, model.requires_grad_(False)
