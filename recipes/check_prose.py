"""Count loops, talk of confidence, and lost code, lists and tables: an adapter and its base model.

python recipes/check_prose.py --model runs/sft_varied --output runs/prose.jsonl
"""

import argparse
import json
import sys
from pathlib import Path

from lovec import ConfidenceLM
from lovec.cache import Cache
from lovec.errors import exit_on_error
from lovec.plain import load_base
from lovec.training.damage import answer_with_both, damage_table, faults_of
from lovec.training.varied import VARIED_PROMPTS, read_prompts
from lovec.types.decoding import Decoding


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--prompts", default=VARIED_PROMPTS)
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
