"""The paper's preference pairs: an answer tagged with its ratings, and with other scores."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from lovec.text.candidates import encode, shared_length
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORES, format_tag
from lovec.types.rated import RatedAnswer


class Pair(TypedDict):
    """Token ids, as inference would see them."""

    prompt_ids: list[int]
    chosen_ids: list[int]
    rejected_ids: list[int]


def write_tags(row: RatedAnswer, scores: Sequence[int]) -> tuple[str, list[tuple[int, int]]]:
    """The answer up to its last sentence with a tag after each, and the tags' spans."""
    text, spans, done = "", [], 0
    for sentence, score in zip(row.sentences, scores, strict=True):
        text += row.answer[done : sentence.end] + format_tag(score)
        spans.append((len(text) - len(format_tag(score)), len(text)))
        done = sentence.end
    return text, spans


def tokenize_answer(prompter: Prompter, row: RatedAnswer, text: str) -> tuple[list[int], list[int]]:
    """Return the tokens of the row's prompt and `text`, and where in `text` each of them ends."""
    assert prompter.tokenizer is not None
    prompt = prompter.render(row.question, row.passages)
    encoded = prompter.tokenizer(
        prompt + text, add_special_tokens=False, return_offsets_mapping=True
    )
    return encoded["input_ids"], [end - len(prompt) for _, end in encoded["offset_mapping"]]


def pair_scores(row: RatedAnswer, draws: random.Random) -> tuple[list[int], list[int]]:
    """The ratings, and for each a score drawn from the other ten.

    A sentence with no rating gets the answer's mean on both sides, so that neither is preferred.
    """
    mean = round(fmean(rating for rating in row.ratings if rating is not None))
    chosen = [mean if rating is None else rating for rating in row.ratings]
    rejected = [
        mean if rating is None else draws.choice([score for score in SCORES if score != rating])
        for rating in row.ratings
    ]
    return chosen, rejected


def make_pairs(rows: Sequence[RatedAnswer], prompter: Prompter, seed: int) -> list[Pair]:
    """One pair for each row. An answer that a token limit cut off does not end its turn."""
    assert prompter.tokenizer is not None
    tokenizer, draws, end = prompter.tokenizer, random.Random(seed), end_of_turn(prompter)
    pairs = []
    for row in rows:
        prompt = prompter.render(row.question, row.passages)
        ending = [] if row.complete is False else [end]
        chosen, rejected = (
            [*encode(tokenizer, prompt + write_tags(row, scores)[0]), *ending]
            for scores in pair_scores(row, draws)
        )
        cut = shared_length(encode(tokenizer, prompt), chosen)
        pairs.append(
            Pair(prompt_ids=chosen[:cut], chosen_ids=chosen[cut:], rejected_ids=rejected[cut:])
        )
    return pairs


def end_of_turn(prompter: Prompter) -> int:
    """The token with which the chat template closes an answer. It need not be `eos_token`."""
    tokenizer = prompter.tokenizer
    assert tokenizer is not None
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "ANSWER"}]
    after = str(tokenizer.apply_chat_template(chat, tokenize=False)).rpartition("ANSWER")[2]
    return [*encode(tokenizer, after.strip()), tokenizer.eos_token_id][0]
