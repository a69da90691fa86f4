"""Score the dev and test sentences of a ratings file with uqlm, for `lovec evaluate --peers`.

uqlm needs transformers 4 and lovec 5, so this imports no lovec: run it where uqlm is installed.
Run it again to resume.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from uqlm.longform.luq import UnitResponseScorer

ANSWERS_AT_ONCE = 16
LABELS = ("contradiction", "neutral", "entailment")
"""uqlm takes the NLI model's outputs to be in this order, whatever the model says."""


def parse() -> argparse.Namespace:
    """The flags."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a ratings file; rows with a context are left out")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--nli-model", default="microsoft/deberta-large-mnli")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--max-new-tokens", type=int, default=120)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    return parser.parse_args()


def read(file: Path) -> list[dict[str, Any]]:
    """The rows of JSON lines."""
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def load_scorer(name: str, dtype: torch.dtype) -> Any:
    """The scorer that uqlm's `LongTextUQ` runs on sentences, once it has split them."""
    scorer = UnitResponseScorer(nli_model_name=name)
    model = scorer.nli.model.to(dtype)
    columns = {label.lower(): index for index, label in model.config.id2label.items()}
    order = [columns[label] for label in LABELS]

    def reorder(_: object, __: object, output: Any) -> None:
        output.logits = output.logits[:, order]

    model.register_forward_hook(reorder)
    return scorer


def sample(model: Any, tokenizer: Any, questions: list[str], args: Any) -> list[list[str]]:
    """Other answers to each question, at temperature 1."""
    chats = [[{"role": "user", "content": question}] for question in questions]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    ).to(model.device)
    set_seed(0)
    ids = model.generate(
        **inputs,
        do_sample=True,
        temperature=1.0,
        top_k=0,
        top_p=1.0,
        num_return_sequences=args.samples,
        max_new_tokens=args.max_new_tokens,
    )
    texts = tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return [texts[i : i + args.samples] for i in range(0, len(texts), args.samples)]


def main() -> None:
    """Append a row for each answer that the output lacks."""
    args = parse()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.touch()
    done = [(row["question"], row["sentences"]) for row in read(args.output)]
    answers = [
        (row["question"], [sentence["text"] for sentence in row["sentences"]])
        for row in read(args.data)
        if row["split"] != "train" and row["sentences"] and not row.get("context")
    ]
    answers = [answer for answer in answers if answer not in done]

    dtype = getattr(torch, args.dtype)
    scorer = load_scorer(args.nli_model, dtype)
    tokenizer: Any = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model: Any = AutoModelForCausalLM.from_pretrained(
        args.model,
        dtype=dtype,
        attn_implementation="eager",  # On a CPU, the default decodes bfloat16 at half the speed.
    ).to(scorer.nli.device)
    for start in tqdm(range(0, len(answers), ANSWERS_AT_ONCE)):
        questions, sentences = map(
            list, zip(*answers[start : start + ANSWERS_AT_ONCE], strict=True)
        )
        scores = scorer.evaluate(sentences, sample(model, tokenizer, questions, args))
        named = {
            "uqlm": scores.entailment_score_lists,
            "uqlm, LUQ": scores.contrasted_entailment_score_lists,
        }
        with args.output.open("a", encoding="utf-8") as output:
            for i, question in enumerate(questions):
                means = {name: s[i].mean(axis=1).round(5).tolist() for name, s in named.items()}
                row = {"question": question, "sentences": sentences[i], "confidences": means}
                print(json.dumps({"format_version": 1, **row}), file=output)


if __name__ == "__main__":
    main()
