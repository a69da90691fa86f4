"""Count loops, talk of confidence, and lost code, lists and tables: an adapter and its base model.

python recipes/check_prose.py --model runs/sft_varied --output runs/prose.jsonl
"""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from lovec import ConfidenceLM
from lovec.cache import Cache
from lovec.errors import exit_on_error
from lovec.plain import load_base
from lovec.training.varied import VariedPrompt, answer_plainly, read_prompts
from lovec.types.decoding import Decoding

FAULTS = ("loops", "talks of confidence", "loses code", "loses a list", "loses a table")
ALLOWANCE = 2
"""How many more answers than the base model's may have a fault."""

_LOOP_WORDS, _LOOP_TIMES = 8, 3
_STUTTER = re.compile(r"(\w.{0,40}?)\1{9}", re.DOTALL)
_CONFIDENCE = re.compile(r"confidence", re.IGNORECASE)
_CODE = re.compile(r"```[^\n]*(.*?)(?:```|\Z)|`([^`\n]+)`", re.DOTALL)
_ITEM = re.compile(r"^[ \t*#]*(?:(\d{1,2})[.)]|[-*•])[ \t*]+\S", re.MULTILINE)
_TABLE_RULE = re.compile(r"\|.*\n[ \t|:]*-{2,}[- \t:]*\|[- \t|:]*\n.*\|")


def faults_of(prompt: VariedPrompt, text: str) -> list[str]:
    """Which of `FAULTS` an answer has. The prompt's kind says what layout it should have."""
    words = text.lower().split()
    runs = Counter(tuple(words[i : i + _LOOP_WORDS]) for i in range(len(words) - _LOOP_WORDS + 1))
    items = _ITEM.findall(text)
    numbers = [int(number) for number in items if number]
    misnumbered = any(b not in (a + 1, 1) for a, b in pairwise([0, *numbers]))
    found = (
        max(runs.values(), default=0) >= _LOOP_TIMES or _STUTTER.search(text),
        _CONFIDENCE.search(text) and not _CONFIDENCE.search(str(prompt.prompt)),
        prompt.kind == "code" and not any("".join(code).strip() for code in _CODE.findall(text)),
        misnumbered or (prompt.kind in ("list", "steps") and len(items) < 3),
        prompt.kind == "table" and not _TABLE_RULE.search(text),
    )
    return [fault for fault, is_found in zip(FAULTS, found, strict=True) if is_found]


def answer_with_both(
    lm: ConfidenceLM,
    base: ConfidenceLM,
    prompts: Sequence[VariedPrompt],
    decoding: Decoding,
    cache: Cache,
) -> dict[str, list[str]]:
    """The base model's plain answers, and the adapter's as its users get them."""
    options = decoding.model_dump(exclude_unset=True)
    plain = answer_plainly(base, prompts, decoding, cache, base.fingerprint)
    tagged = cache.map(
        lambda some: [answer.text for answer in lm.generate_batch(some, **options)],
        [row.prompt for row in prompts],
        scope=["answers' text", lm.fingerprint, options],
        chunk=16,
        label=f"Answering with {lm.name}",
    )
    return {"base": [row.answer for row in plain], "adapter": tagged}


def damage_table(prompts: Sequence[VariedPrompt], answers: dict[str, list[str]]) -> str:
    """How many answers of each model have each fault, in Markdown."""
    base, adapter = (
        [faults_of(*pair) for pair in zip(prompts, answers[name], strict=True)]
        for name in ("base", "adapter")
    )
    counts = {f: [sum(f in found for found in side) for side in (base, adapter)] for f in FAULTS}
    counts["any of these"] = [sum(map(bool, side)) for side in (base, adapter)]
    lines = [
        f"| Of {len(prompts)} answers | Base | Adapter | Within {ALLOWANCE} |",
        "|---" * 4 + "|",
    ]
    for fault, (before, after) in counts.items():
        verdict = "yes" if after <= before + ALLOWANCE else "no"
        lines.append(f"| {fault} | {before} | {after} | {verdict} |")
    return "\n".join(lines)


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="lovec-360m")
    parser.add_argument("--prompts", default="data/varied_prompts.jsonl")
    parser.add_argument("--split", default="test", choices=["train", "dev", "test"])
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--output", type=Path, help="a new file for the answers and their faults")
    parser.add_argument("--cache", help="a folder, in place of the usual")
    args = parser.parse_args(arguments)
    if args.output and args.output.exists():
        parser.error(f"{args.output} exists: name a new file")
    prompts = read_prompts(args.prompts, args.split)
    decoding = Decoding.parse({"max_new_tokens": args.max_new_tokens})
    lm = ConfidenceLM.from_pretrained(args.model)
    answers = answer_with_both(lm, load_base(lm), prompts, decoding, Cache(args.cache or True))
    print(damage_table(prompts, answers))
    if args.output:
        rows = [
            {**prompt.model_dump(), "model": name, "text": text, "faults": faults_of(prompt, text)}
            for name, texts in answers.items()
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        args.output.parent.mkdir(parents=True, exist_ok=True)
        args.output.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
