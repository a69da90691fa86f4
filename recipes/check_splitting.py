"""Score the sentence splitter on test cases, such as pySBD's golden rules.

python recipes/check_splitting.py golden_rules_en.jsonl    # JSON lines: text, sentences
"""

import argparse

from pydantic import BaseModel

from lovec.errors import exit_on_error
from lovec.text.sentences import split_sentences
from lovec.types.records import read_lines


class Case(BaseModel):
    text: str
    sentences: list[str]


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases")
    cases = read_lines(parser.parse_args().cases, Case)
    passed = 0
    for case in cases:
        found = [case.text[start:end] for start, end in split_sentences(case.text)]
        passed += found == case.sentences
        if found != case.sentences:
            print(f"Wrong: {found}")
    print(f"{passed} of {len(cases)} right")


if __name__ == "__main__":
    main()
