"""An evaluation's folder: JSON, Markdown, pictures, and one HTML page that holds it all."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

from lovec.errors import InputError
from lovec.evaluation.analyses import make_tables
from lovec.evaluation.experiment import Section
from lovec.evaluation.pictures import coverage, reliability
from lovec.evaluation.tables import escape_markdown
from lovec.files import replace_file
from lovec.training.curves import Curve, plot_curves
from lovec.types.answer import Answer
from lovec.types.statement import Statement


def refuse_other_results(folder: Path, setup: Mapping[str, Any]) -> None:
    """Raise if `folder` holds results that were not measured with this setup."""
    if not any((folder / name).exists() for name in ("results.json", "results.md", "report.html")):
        return
    try:
        stored = dict(json.loads((folder / "results.json").read_bytes())["setup"])
    except (OSError, ValueError, LookupError, TypeError):
        stored = {}
    old, new = ({(k, str(v)) for k, v in s.items() if v not in (None, [])} for s in (stored, setup))
    if (old ^ new) - {("backend", "transformers")}:  # Release 0.1 stored it when none was chosen.
        raise InputError(f"{folder} holds other results. Pass --overwrite, or another --output.")


def write_report(
    folder: Path,
    setup: Mapping[str, Any],
    sections: Mapping[str, Section],
    curves: Sequence[Curve] = (),
) -> str:
    """Write every file of the report, and return its Markdown.

    Args:
        setup: What was measured, as JSON-ready values.
        curves: Those of the models' training.
    """
    tables = {group: make_tables(s.methods, s.base) for group, s in sections.items()}
    results = {
        group: {title: table.to_dict() for title, table in some.items()}
        for group, some in tables.items()
    }
    stored = {"format_version": 1, "setup": setup, "results": results}
    replace_file(folder / "results.json", (json.dumps(stored, indent=2) + "\n").encode())
    markdown = "\n".join(
        f"## {escape_markdown(f'{title}: {group}')}\n\n{table.to_markdown()}"
        for group, some in tables.items()
        for title, table in some.items()
    )
    replace_file(folder / "results.md", markdown.encode())

    def save(name: str, figure: Figure) -> str:
        """Save a figure, and return it as an address that holds its bytes."""
        figure.savefig(file := folder / f"{name}.png")
        return "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()

    pictures = {
        group: {
            "Reliability": save(f"reliability-{group}", reliability(section.methods)),
            "Factuality against the share kept": save(f"kept-{group}", coverage(section.methods)),
        }
        for group, section in sections.items()
    }
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("report.html").render(
        setup=setup,
        sections=sections,
        tables=tables,
        pictures=pictures,
        training=curves and save("training", plot_curves(curves)),
        coloured=lambda text, confidence: Answer([Statement(text, confidence)])._repr_html_(),
    )
    replace_file(folder / "report.html", page.encode())
    return markdown
