"""Which files a folder holds, and how to tell that they have changed."""

import os
from pathlib import Path
from typing import TypeAlias

from lovec.errors import InputError

Listing: TypeAlias = dict[str, tuple[int, ...] | str]
"""For each file's path in the folder: its times and size, or the reason why it is left out."""

TEXT = {".md", ".markdown", ".mdx", ".txt", ".text", ".rst"}
HTML = {".html", ".htm", ".xhtml"}
PLAIN = {".csv", ".tsv", ".adoc", ".asciidoc"}
PACKED = {
    *(".pdf", ".docx", ".odt", ".rtf", ".epub", ".eml", ".msg"),
    *(".pptx", ".odp", ".xlsx", ".xlsm", ".xls", ".ods"),
}
SUFFIXES = TEXT | HTML | PLAIN | PACKED
"""The kinds of file that are read."""

OTHER_KIND = "is of a kind that is not read."
_IGNORED = (".", "~$", "__MACOSX", "node_modules", "Thumbs.db", "desktop.ini")


def list_files(root: Path, follow_links: bool) -> Listing:
    """List a folder and its subfolders, without hidden files and Office's lock files."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder of the documents.")
    listing: Listing = {}
    folders = {os.path.realpath(root): ""}  # By real path, since links can make a circle.
    waiting = [""]
    for folder in waiting:
        try:
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError as error:
            entries, listing[folder] = [], f"Can't read {root / folder}: {error.strerror}."
        for entry in (entry for entry in entries if not entry.name.startswith(_IGNORED)):
            name = folder + entry.name
            try:
                if entry.is_symlink() and not follow_links and _leaves(root, entry.path):
                    listing[name] = (
                        f"{entry.path} links to a hidden file or outside the folder. "
                        "To read it, copy it in, or pass follow_links=True."
                    )
                elif not entry.is_dir() and Path(name).suffix.lower() not in SUFFIXES:
                    listing[name] = f"{entry.path} {OTHER_KIND}"
                elif not entry.is_dir():
                    status = entry.stat()
                    listing[name] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
                elif folders.setdefault(os.path.realpath(entry), name) == name:
                    waiting.append(f"{name}/")
            except OSError as error:
                listing[name] = f"Can't read {entry.path}: {error.strerror}."
    return listing


def _leaves(root: Path, link: str) -> bool:
    """Whether a link leads outside `root`, or to a hidden file. Kubernetes' `..data` is allowed."""
    parts = Path(os.path.relpath(os.path.realpath(link), os.path.realpath(root))).parts
    return any(part == ".." or (part[0] == "." and part[1] != ".") for part in parts)
