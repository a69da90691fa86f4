"""Rated answers as tokens: tagged with any scores, and as the paper's preference pairs."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from lovec.text.candidates import encode, shared_length
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORES, format_tag
from lovec.types.rated import RatedAnswer


class TaggedAnswer(NamedTuple):
    """An answer with its tags, as text and as tokens.

    Attributes:
        tags: Where each tag starts and ends in `text`.
        ids: The tokens of the prompt and `text`.
        ends: Where in `text` each of them ends.
    """

    text: str
    tags: list[tuple[int, int]]
    ids: list[int]
    ends: list[int]


def tag_answer(prompter: Prompter, row: RatedAnswer, scores: Sequence[int]) -> TaggedAnswer:
    """Put a tag after each sentence. Only an unrated answer keeps what follows its last one."""
    text, tags, done = "", [], 0
    for sentence, tag in zip(row.sentences, map(format_tag, scores), strict=True):
        text, done = text + row.answer[done : sentence.end] + tag, sentence.end
        tags.append((len(text) - len(tag), len(text)))
    text += "" if row.is_rated else row.answer[done:]
    return TaggedAnswer(text, tags, *tokenize_answer(prompter, row, text))


def tokenize_answer(prompter: Prompter, row: RatedAnswer, text: str) -> tuple[list[int], list[int]]:
    """Return the tokens of the row's prompt and `text`, and where in `text` each of them ends."""
    tokenizer: Any = prompter.tokenizer
    prompt = prompter.render(row.question, row.passages)
    encoded = tokenizer(prompt + text, add_special_tokens=False, return_offsets_mapping=True)
    return encoded["input_ids"], [end - len(prompt) for _, end in encoded["offset_mapping"]]


def pair_scores(row: RatedAnswer, draws: random.Random) -> tuple[list[int], list[int]]:
    """Return the ratings, and for each a score drawn from the other ten.

    A sentence with no rating gets the answer's mean on both sides, so that neither is preferred.
    """
    mean = round(fmean(rating for rating in row.ratings if rating is not None))
    chosen = [mean if rating is None else rating for rating in row.ratings]
    rejected = [
        mean if rating is None else draws.choice([score for score in SCORES if score != rating])
        for rating in row.ratings
    ]
    return chosen, rejected


def make_pairs(
    rows: Sequence[RatedAnswer], prompter: Prompter, seed: int
) -> list[dict[str, list[int]]]:
    """Return each row's `prompt_ids`, `chosen_ids` and `rejected_ids`.

    An answer that a token limit cut off does not end its turn.
    """
    draws, end, pairs = random.Random(seed), end_of_turn(prompter), []
    for row in rows:
        ending = [] if row.complete is False else [end]
        chosen, rejected = (
            tag_answer(prompter, row, scores).ids + ending for scores in pair_scores(row, draws)
        )
        cut = shared_length(tokenize_answer(prompter, row, "")[0], chosen)
        pairs.append(
            {"prompt_ids": chosen[:cut], "chosen_ids": chosen[cut:], "rejected_ids": rejected[cut:]}
        )
    return pairs


def end_of_turn(prompter: Prompter) -> int:
    """Return the token with which the chat template closes an answer. It need not be EOS."""
    tokenizer: Any = prompter.tokenizer
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "ANSWER"}]
    after = tokenizer.apply_chat_template(chat, tokenize=False).rpartition("ANSWER")[2]
    return int([*encode(tokenizer, after.strip()), tokenizer.eos_token_id][0])
