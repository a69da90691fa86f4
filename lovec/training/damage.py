"""Counting the ways in which an adapter can spoil answers, beside its base model's counts."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from lovec.cache import Cache
from lovec.model import ConfidenceLM
from lovec.training.varied import VariedPrompt, answer_plainly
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
    options = decoding.model_dump()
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
