"""Have a model answer questions and a judge rate the sentences, as data to train on.

python recipes/label.py questions.csv --output rated.jsonl  # with an evidence column
python recipes/label.py names.txt --wikipedia --output rated.jsonl

Run the same command again to go on after a stop. docs/training.md has the formats.
"""

import sys

from lovec.cli import label
from lovec.errors import exit_on_error


@exit_on_error()
def main(arguments: list[str]) -> None:
    label.main(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
