"""Measure a trained model on rated answers, and print the figures as JSON.

python recipes/check_model.py --model runs/sft --split dev
python recipes/check_model.py --split test --free-form 50 --answers answers.jsonl
"""

import argparse
import json
import sys
from pathlib import Path

from lovec import ConfidenceLM, LovecError
from lovec.evaluation.checks import check_scores, check_writing
from lovec.evaluation.sampling import sample_questions
from lovec.rated import read_rated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="default: the bundled adapter")
    parser.add_argument("--data", nargs="+", default=["data/answers.jsonl"])
    parser.add_argument("--split", default="dev", choices=["train", "dev", "test"])
    parser.add_argument("--free-form", type=int, metavar="N", help="answer N questions instead")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--answers", type=Path, help="where to save the free-form answers")
    args = parser.parse_args()

    rows = read_rated(args.data, args.split)
    lm = ConfidenceLM.from_pretrained(args.model)
    if not args.free_form:
        print(json.dumps(check_scores(lm, rows), indent=2))
        return
    questions = [row.question for row in sample_questions(rows, args.free_form)]
    summary, answers = check_writing(lm, questions, args.max_new_tokens)
    print(json.dumps(summary, indent=2))
    if args.answers:
        args.answers.write_text("".join(answer.to_json() + "\n" for answer in answers))


if __name__ == "__main__":
    try:
        main()
    except LovecError as error:
        sys.exit(f"error: {error}")
