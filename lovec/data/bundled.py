"""The data and configs that come with lovec, by their paths in the repository."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_IN_WHEEL = _PACKAGE / "_bundled"
_FOLDERS = ("data/", "recipes/configs/", "recipes/reproduced/")


def bundled_path(name: str) -> Path:
    """Where a file of `data/` or `recipes/` is, in a checkout or after `pip install`."""
    return (_IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent) / name


def own_or_bundled(file: str | Path) -> str:
    """A path that the user gave. If nothing is there, it may be that of a bundled file."""
    name = Path(file).as_posix()
    if name.startswith(_FOLDERS) and not Path(file).exists() and bundled_path(name).exists():
        return str(bundled_path(name))
    return str(file)
