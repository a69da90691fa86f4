"""Compare grounded answers with plain search-then-answer, on questions about a folder of documents.

python recipes/evaluate_handbook.py examples/handbook

The folder holds `docs/` and `questions.jsonl`. A stopped run goes on where it was.
"""

import argparse
import json
import sys
from pathlib import Path

from lovec import ConfidenceLM, FolderRetriever
from lovec.cache import Cache
from lovec.errors import exit_on_error, printable
from lovec.evaluation import handbook
from lovec.evaluation.tables import Table
from lovec.types.records import read_lines


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("handbook", type=Path)
    parser.add_argument("--model", default="lovec-3b")
    choices = ["grounded", "plain", "instructed"]
    parser.add_argument("--policies", nargs="+", default=choices[:2], choices=choices)
    parser.add_argument("--max-new-tokens", type=int, default=80)
    parser.add_argument("--output", type=Path, default=Path("runs/handbook"))
    args = parser.parse_args(arguments)

    questions = read_lines(args.handbook / "questions.jsonl", handbook.HandbookQuestion)
    retriever = FolderRetriever(args.handbook / "docs")
    lm = ConfidenceLM.from_pretrained(args.model)
    policies = handbook.policies(lm, retriever, args.max_new_tokens)
    cache = Cache(args.output)
    setup = [lm.fingerprint, str(lm.settings.calibrator), args.max_new_tokens]
    setup.append(handbook.code_digest())
    results: dict[str, list[handbook.Result]] = {name: [] for name in args.policies}
    for question in questions:  # The policies take turns, so that they meet the same load.
        asked = question.messages[-1]["content"]
        found = [passage.text for passage in retriever(asked)]
        for name in args.policies:
            result = handbook.run(lm, policies[name], question, cache, [name, setup, found])
            results[name].append(result)
            outcome = question.outcome(result.answer)
            print(printable(f"{name}, {outcome}: {asked}\n  {result.answer.text!r}"), flush=True)

    table = Table("policy", {name: handbook.summarize(some) for name, some in results.items()})
    stored = {"format_version": 1, "results": table.to_dict()}
    (args.output / "results.json").write_text(json.dumps(stored, indent=2) + "\n")
    print(table.to_markdown())


if __name__ == "__main__":
    main(sys.argv[1:])
