"""Fit the bundled retrieval heads: lovec-3b's, or the small encoder's that other writers use.

python -m recipes.fit_retrieval encoder --real real/
python -m recipes.fit_retrieval lovec-3b --real real/ --popqa popQA_1000.tsv

`real/` has the sets `staff`, `tool`, `clapnq`, `mtrag_govt` and `mtrag_cloud`. The heads learn from
training questions, and dev questions set their bars. A stopped run resumes.
"""

import argparse
import io
import json
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from transformers import AutoModel

from lovec.backends.plain import plain_transcript, write_plain
from lovec.backends.view import Model
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import RETRIEVAL_FILE, Checkpoint
from lovec.fitting.regression import classifier
from lovec.fitting.retrieval import PENALTY, SearchQuestion, fit_search_heads, search_questions
from lovec.fitting.states import open_reader, read_each
from lovec.metrics import auroc
from lovec.retrieval.attention import ATTENTION
from lovec.retrieval.heads import ENCODER_HEADS, load_weights, save_weights
from lovec.retrieval.readers import ENCODER, read_encoded, read_states
from lovec.scorers import Claim
from lovec.scorers.signals import linear
from lovec.types.decoding import Decoding
from recipes import retrieval_examples as sources
from recipes.real_documents import read_popqa, read_questions, words

Reader = Callable[[Sequence[Claim]], np.ndarray]

MTRAG = ("mtrag_govt", "mtrag_cloud")

LENIENCY = {
    "encoder": {"needs_search": 0.5, "answers": 1.8},
    "lovec-3b": {"needs_search": 0.0, "answers": 1.7},
}
"""What is added to a head's log-odds, chosen on dev questions. A search too many costs little. Half
of the examples have no answer, but most real questions do, and each sentence is still checked."""


ATTENTION_HEAD = 19, 0
"""The block and the head whose attention ranks passages, chosen on dev questions. The block reads
the middle one of the probe's layers, and SmolLM3 gives it no positions."""


def attention_matrices(checkpoint: Checkpoint) -> np.ndarray:
    """That head's query and key matrices, for states with a root mean square of 1."""
    number, head = ATTENTION_HEAD
    model = AutoModel.from_pretrained(checkpoint.weights, **checkpoint.hub).requires_grad_(False)
    block = model.layers[number]
    attention, scale = block.self_attn, block.input_layernorm.weight.float()
    queries = attention.q_proj.weight.split(attention.head_dim)[head]
    keys = attention.k_proj.weight.split(attention.head_dim)[head // attention.num_key_value_groups]
    return np.stack([(matrix * scale).half().numpy() for matrix in (queries, keys)])


def encode_claims(cache: Cache, claims: Sequence[Claim]) -> np.ndarray:
    """The encoder's first row for each claim."""
    rows = []
    for claim in claims:
        key = [ENCODER, claim.question, [passage.full_text for passage in claim.passages]]
        if (stored := cache.get(key)) is None:
            np.save(file := io.BytesIO(), read_encoded(claim)[0].astype(np.float16))
            cache.put(key, stored := file.getvalue())
        rows.append(np.load(io.BytesIO(stored)))
    return np.stack(rows).astype(np.float32)


def read_claims(model: Model, claims: Sequence[Claim]) -> np.ndarray:
    """A model's row for each claim. A fresh `memory` lets each KV cache go."""
    return np.stack(read_each(lambda claim: read_states(model, replace(claim, memory={})), claims))


def tried_questions(model: Model, popqa: Path, cache: Cache) -> list[SearchQuestion]:
    """PopQA's 25 best known subjects and 25 others. Those that the model misses need a search."""

    def answer(some: list[dict[str, str]]) -> list[str]:
        prompts = [plain_transcript(model, f"{row['question']} Answer only.") for row in some]
        return [r.text for r in write_plain(model, prompts, [Decoding(max_new_tokens=12)] * 25)]

    rows = read_popqa(popqa)[200:]  # The least popular are for tests.
    rows = [*rows[-25:], *random.Random(0).sample(rows[:-25], 25)]
    questions = []
    for row, said in zip(rows, cache.map(answer, rows, scope="tried", chunk=25), strict=True):
        right = any(
            f" {words(a)} " in f" {words(said)} " for a in json.loads(row["possible_answers"])
        )
        questions.append(
            SearchQuestion(
                question=row["question"], kind="tried", split="train", needs_search=not right
            )
        )
    return questions


def report(name: str, log_odds: np.ndarray, truth: np.ndarray) -> None:
    """Print a head's held-out figures."""
    ranking = f"AUROC {auroc(log_odds, 10 * truth):.3f}; " if 0 < sum(truth) < len(truth) else ""
    print(
        f"{name}: {ranking}says yes to {sum(log_odds[truth] > 0)} of {sum(truth)} that are, and to "
        f"{sum(log_odds[~truth] > 0)} of {sum(~truth)} that aren't"
    )


def fit_searching(
    read: Reader, questions: list[SearchQuestion], real: Path, leniency: float
) -> dict[str, np.ndarray]:
    """The weights of `needs_search` and `small_talk`."""
    fits = fit_search_heads(questions, read([asked.claim for asked in questions]))
    need, small_talk = fits["needs_search"], fits["small_talk"]
    need.weights[-1] += leniency
    truth = np.array([asked.needs_search for asked in questions])
    tried = np.array([asked.kind == "tried" for asked in questions])
    report("needs_search", need.held_out[~tried] + leniency, truth[~tried])
    if tried.any():
        report("needs_search, PopQA", need.held_out[tried] + leniency, truth[tried])
    report("small_talk", small_talk.held_out, np.array(["small_talk" in q.kind for q in questions]))
    dev = [
        SearchQuestion(
            **row,
            question=row["messages"][-1]["content"],
            history=row["messages"][:-1],
            needs_search=True,
        ).claim
        for name in ("staff", "tool")
        for row in read_questions(real / name, "dev")
        if row["evidence"]
    ]
    report("needs_search, dev", linear(need.weights, read(dev)), np.ones(len(dev), bool))
    return {name: fit.weights for name, fit in fits.items()}


def fit_answering(
    read: Reader, named: dict[str, list[sources.Example]], leniency: float
) -> np.ndarray:
    """The weights of `answers`, from the examples of each source."""
    claims, labels, groups = zip(*(e for some in named.values() for e in some), strict=True)
    origins, truth = np.array([name for name in named for _ in named[name]]), np.array(labels)
    fit = classifier(
        read(claims), truth, np.unique(groups, return_inverse=True)[1], penalty=PENALTY
    )
    fit.weights[-1] += leniency
    for name in named:
        report(f"answers, {name}", fit.held_out[origins == name] + leniency, truth[origins == name])
    return fit.weights


def answer_examples(reader: str, real: Path) -> dict[str, list[sources.Example]]:
    """What a reader's `answers` is fitted on, by source. The encoder reads more, as it is quick."""
    if reader != "encoder":
        return {
            **{name: sources.shared_contexts(real, name) for name in ("staff", "tool")},
            "clapnq": sources.clapnq_examples(real, 100),
            **{name: sources.chat_examples(real, name, 35) for name in MTRAG},
            "facts": sources.fact_examples(120)[:80],
        }
    return {
        **{name: sources.single_passages(real, name) for name in ("staff", "tool")},
        "clapnq": sources.clapnq_examples(real, 120),
        **{name: sources.mtrag_examples(real, name, 40) for name in MTRAG},
        "facts": sources.fact_examples(120),
    }


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=list(LENIENCY))
    parser.add_argument("--real", type=Path, required=True, help="the folder of the sets")
    parser.add_argument("--popqa", type=Path, help="PopQA's table, for lovec-3b")
    parser.add_argument("--cache", type=Path, default=Path("runs/retrieval-heads"))
    parts = ["search", "answers", "attention"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="keep the others")
    args = parser.parse_args(arguments)
    cache, leniency = Cache(args.cache), LENIENCY[args.reader]

    def fit(read: Reader, questions: Callable[[], list[SearchQuestion]], file: Path) -> None:
        weights = load_weights(file) if file.exists() else {}
        if "search" in args.only:
            weights |= fit_searching(read, questions(), args.real, leniency["needs_search"])
        if "answers" in args.only:
            examples = answer_examples(args.reader, args.real)
            weights["answers"] = fit_answering(read, examples, leniency["answers"])
        if "attention" in args.only and args.reader != "encoder":
            weights[ATTENTION] = attention_matrices(checkpoint)
        save_weights(weights, file)

    if args.reader == "encoder":
        every = partial(search_questions, "train", "dev", "documents")
        fit(partial(encode_claims, cache), every, ENCODER_HEADS)
        return
    checkpoint = Checkpoint.find(args.reader)
    with open_reader(checkpoint, cache) as model:
        written = search_questions("train")[:320] + search_questions("documents")
        fit(
            partial(read_claims, model),
            lambda: written + tried_questions(model, args.popqa, cache),
            checkpoint.folder / RETRIEVAL_FILE,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
