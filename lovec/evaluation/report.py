"""An evaluation's folder: JSON, Markdown, pictures, and one HTML page that holds it all."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from lovec.cache import Cache
from lovec.errors import InputError
from lovec.evaluation import analyses, pictures
from lovec.evaluation.analyses import Scored
from lovec.evaluation.experiment import Section
from lovec.evaluation.methods import OURS
from lovec.evaluation.tables import Table, escape_markdown
from lovec.files import replace_file
from lovec.training.curves import Curve, plot_curves
from lovec.types.answer import Answer
from lovec.types.statement import Statement

RESULTS_FILE = "results.json"

_FILES = RESULTS_FILE, "results.md", "report.html"
_ANSWERS_SHOWN = 200
_USUAL_BACKEND = "backend", "transformers"  # Version 0.1 stored it when none was chosen.


class Report:
    """Checks its folder as it is made, before the work is done.

    Args:
        setup: What is measured, as JSON-ready values. Another setup's results are not replaced
            without `overwrite`.

    Attributes:
        own_cache: For a served model, whose weights may change under the same name. It lets a
            stopped run go on, and is emptied by `overwrite` and once the results are written.
    """

    def __init__(self, folder: Path, setup: Mapping[str, Any], *, overwrite: bool = False) -> None:
        self.folder, self.setup = folder, setup
        folder.mkdir(parents=True, exist_ok=True)
        is_taken = any((folder / name).exists() for name in _FILES)
        if is_taken and not overwrite and not self._is_same():
            raise InputError(
                f"{folder} holds other results. Pass --overwrite, or another --output."
            )

        self.own_cache = folder / "cache"
        if overwrite:
            Cache(self.own_cache).clear()

    def write(self, sections: Mapping[str, Section], curves: Sequence[Curve] = ()) -> str:
        """Write every file, and return the Markdown."""
        tables = {group: _tables(section) for group, section in sections.items()}
        results = {
            group: {title: table.to_dict() for title, table in some.items()}
            for group, some in tables.items()
        }
        stored = {"format_version": 1, "setup": self.setup, "results": results}
        self._save(RESULTS_FILE, json.dumps(stored, indent=2) + "\n")
        markdown = "\n".join(
            f"## {escape_markdown(f'{title}: {group}')}\n\n{table.to_markdown()}"
            for group, some in tables.items()
            for title, table in some.items()
        )
        self._save("results.md", markdown)

        groups = [
            {
                "name": group,
                "tables": tables[group],
                "pictures": {
                    "Reliability": self._picture(
                        f"reliability-{group}", pictures.reliability(methods)
                    ),
                    "Factuality against the share kept": self._picture(
                        f"kept-{group}", pictures.coverage(methods)
                    ),
                },
                "shown": next(iter(methods)),
                "answers": _coloured(next(iter(methods.values()))),
            }
            for group, (_, methods) in sections.items()
        ]
        training = self._picture("training", plot_curves(curves)) if curves else None
        templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
        page = templates.get_template("report.html")
        self._save("report.html", page.render(setup=self.setup, groups=groups, training=training))
        Cache(self.own_cache).clear()
        return markdown

    def _is_same(self) -> bool:
        try:
            stored = json.loads((self.folder / RESULTS_FILE).read_bytes())["setup"]
            return _items(stored) ^ _items(self.setup) <= {_USUAL_BACKEND}
        except (ValueError, LookupError, TypeError, AttributeError):
            return False

    def _save(self, name: str, text: str) -> None:
        replace_file(self.folder / name, text.encode())

    def _picture(self, name: str, figure: Figure) -> str:
        """Save a figure, and return it as an address that holds its bytes."""
        file = self.folder / f"{name}.png"
        figure.savefig(file, dpi=100)
        return "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()


def _items(setup: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(name, str(value)) for name, value in setup.items() if value is not None}


def _tables(section: Section) -> dict[str, Table]:
    answers, methods = section
    tables = {
        "Ranking": analyses.ranking_table(methods),
        "Calibration": analyses.calibration_table(methods),
        f"Calibration minus {OURS}'s": analyses.paired_table(methods),
        "By the likeliest score": analyses.likeliest_table(methods),
        "Order of the scores": analyses.order_table(methods),
    }
    if OURS in methods:
        tables["Filtering"] = analyses.filter_table(methods[OURS])
        tables["Guarantee"] = analyses.guarantee_table(methods[OURS])
    if answers.base is not None:
        tables["Writing"] = analyses.writing_table(answers.rows, answers.base)
    return {title: table for title, table in tables.items() if table.rows}


def _coloured(scored: Scored) -> list[dict[str, Any]]:
    """Each question, with each sentence as safe HTML and its rating."""
    return [
        {
            "question": row.question,
            "sentences": [
                (Answer([Statement(text, confidence)])._repr_html_(), rating)
                for text, confidence, rating in zip(
                    row.texts, p.confidences, row.ratings, strict=True
                )
                if confidence is not None
            ],
        }
        for row, p in list(zip(scored.rows, scored.predictions, strict=True))[:_ANSWERS_SHOWN]
    ]
