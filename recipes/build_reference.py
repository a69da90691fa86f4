"""Write the API reference, docs/reference/, from the docstrings."""

import re
from pathlib import Path

import griffe
import griffe2md

ROOT = Path(__file__).parent.parent
MODULES = (
    *("lovec", "lovec.judges", "lovec.fitting", "lovec.training.rewards"),
    *("langchain_lovec", "llama_index_lovec"),
)
STYLE = {
    "summary": False,
    "show_bases": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
    "show_signature_annotations": True,
    "show_if_no_docstring": False,
    "inherited_members": False,
    "members_order": "source",
    "line_length": 100,
}


def pages() -> dict[Path, str]:
    """Each page's file and text."""
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "integrations"], docstring_parser="google"
    )
    return {ROOT / f"docs/reference/{name}.md": _page(loader.load(name)) for name in MODULES}


def _page(module: griffe.Object | griffe.Alias) -> str:
    public = [member for member in module.members.values() if member.is_public]
    parts = [
        f"<!-- Built from the docstrings by `make reference`. -->\n\n# `{module.path}`",
        module.docstring.value if module.docstring else "",
        *(
            griffe2md.render_object_docs(member, STYLE).strip()
            for member in public
            if not member.is_module and member.docstring
        ),
    ]
    text = re.sub(r"\[([^][]+)\]\(#[\w.]+\)", r"\1", "\n\n".join(parts))  # Its anchors don't exist.
    text = re.sub(r"<details.*\n.*\n\n((?s:.*?))\n\n</details>", r"```pycon\n\1\n```", text)
    return text.replace("```python", "```py") + "\n"  # Signatures, which are not for running.


if __name__ == "__main__":
    for file, text in pages().items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(text, encoding="utf-8")
