"""Saving a model in a folder, without harm to what is there if that fails."""

import re
import shutil
from pathlib import Path

from lovec.checkpoints.checkpoint import (
    CARD,
    FITTED_FILES,
    Checkpoint,
    holds_full_model,
    holds_model,
    load_tokenizer,
)
from lovec.checkpoints.settings import SETTINGS_FILE, Settings
from lovec.errors import InputError
from lovec.files import draft_folder, put_in_place

_SCORER_FOLDER = "scorer"
_OUR_CARD = re.compile(rb"---\s.*?^(?:library_name: |tags: \[)lovec\b.*?^---", re.S | re.M)


def check_target(target: Path, *, overwrite: bool) -> None:
    """Raise if saving a model in this folder would replace one unasked."""
    if target.is_file():
        raise InputError(f"{target} is a file; a model is saved in a folder.")
    if not overwrite and holds_model(target):
        raise InputError(f"{target} already holds a model. Pass overwrite=True to replace it.")


def may_write_card(target: Path) -> bool:
    """Whether a folder has no README but a model card that lovec wrote."""
    return not (card := target / CARD).exists() or bool(_OUR_CARD.match(card.read_bytes()))


def save_model(
    checkpoint: Checkpoint | None, settings: Settings, folder: str | Path, *, overwrite: bool
) -> None:
    """Save a model's settings, with its adapter or probe, or else its full weights.

    All files are written aside first, and then moved into place. Files that belong to no model,
    such as an app's README, are never replaced.

    Args:
        checkpoint: The model's files. None for a model on a server, which has only settings.
        overwrite: Whether to replace another model in `folder`.
    """
    target = Path(folder).expanduser().resolve()
    if checkpoint and target == checkpoint.folder.resolve():
        checkpoint = None
    else:
        check_target(target, overwrite=overwrite)
    target.mkdir(parents=True, exist_ok=True)
    with draft_folder(target) as drafts:
        moves, stale = _write(checkpoint, settings, Path(drafts), target)
        for draft, file in moves:
            file.parent.mkdir(exist_ok=True)
            put_in_place(draft, file)
        for file in stale:
            file.unlink(missing_ok=True)


def _write(
    checkpoint: Checkpoint | None, settings: Settings, drafts: Path, target: Path
) -> tuple[list[tuple[Path, Path]], list[Path]]:
    """Write the files. Returns each one's (draft, place), and the old model's leftover files."""
    moves, stale = list[tuple[Path, Path]](), list[Path]()
    if settings.scorer and Path(settings.scorer).is_absolute():  # Copied, so `target` can move.
        scorer = Checkpoint.find(Path(settings.scorer))
        (inner := drafts / _SCORER_FOLDER).mkdir()
        moves, stale = _write(scorer, scorer.settings, inner, target / _SCORER_FOLDER)
        settings = settings.model_copy(update={"scorer": f"./{_SCORER_FOLDER}"})
    if checkpoint:
        _copy_weights(checkpoint, drafts)
        stale += [target / name for name in FITTED_FILES if not (drafts / name).exists()]
        if may_write_card(target) and (checkpoint.folder / CARD).exists():
            shutil.copyfile(checkpoint.folder / CARD, drafts / CARD)
    settings.save(drafts)
    for draft in filter(Path.is_file, drafts.iterdir()):
        is_ours = draft.name in (*FITTED_FILES, SETTINGS_FILE, CARD) or holds_full_model(target)
        if (target / draft.name).exists() and not is_ours:
            raise InputError(f"{target / draft.name} is no model's file. Choose another folder.")
        moves.append((draft, target / draft.name))
    return moves, stale


def _copy_weights(checkpoint: Checkpoint, drafts: Path) -> None:
    fitted = [file for name in FITTED_FILES if (file := checkpoint.folder / name).exists()]
    for file in fitted:
        shutil.copyfile(file, drafts / file.name)
    if not fitted:
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(checkpoint.weights, **checkpoint.hub)
        model.save_pretrained(drafts)
        load_tokenizer(checkpoint.weights, **checkpoint.hub).save_pretrained(drafts)
