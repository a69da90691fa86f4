"""The settings that travel with a model's weights, in `lovec_config.json`."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from lovec.calibration.calibrator import Calibrator
from lovec.errors import ModelLoadError
from lovec.files import replace_file

SETTINGS_FILE = "lovec_config.json"
FORMAT_VERSION = 4
"""Version 2 added `calibrator`, 3 `scorer`, and 4 `base_revision` and `four_bit`."""

PROBE = "probe"

TAGGING_INSTRUCTION = (
    "Follow every sentence of your answer with a tag that says how much of that sentence is "
    "factually right, as a whole number from 0 (none of it) to 10 (all of it). For example: "
    "Water boils at 100 degrees Celsius at sea level. <confidence> 10 </confidence>"
)


def check_version(fields: object, newest: int) -> None:
    """Raise `ValueError` unless a file's fields have a `format_version` up to `newest`."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no valid format_version")
    if version > newest:
        raise ValueError(
            f"it is from a newer release (format version {version}; this one reads up to "
            f"{newest}). Upgrade lovec"
        )


class Settings(BaseModel):
    """How a model expects to be prompted.

    Attributes:
        format_version: The version of the file's format.
        base_model: The model that was trained. Its tokenizer renders the prompts.
        base_revision: Its commit on the Hub, which is loaded even when there is a newer one.
        instruction: A system message that asks for tags. A trained model may need none.
        context_template: The user's turn when there are passages.
        passage_separator: What stands between two passages.
        trained: Whether the model was trained to score its sentences.
        calibrator: The map from the scorer's value to a confidence, if one was fitted.
        scorer: The scorer's name or folder. None is the model's own tags.
        four_bit: Whether its probe was fitted on 4-bit weights. A GPU then reads those too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    base_model: str | None = None
    base_revision: str | None = None
    instruction: str = ""
    context_template: str = "Context:\n{context}\n\n{question}"
    passage_separator: str = "\n\n"
    trained: bool = True
    calibrator: Calibrator | None = None
    scorer: str | None = None
    four_bit: bool = Field(default=False, exclude_if=lambda value: not value)

    @property
    def writes_tags(self) -> bool:
        """Whether the model is asked for tags, or was trained to write them unasked."""
        return self.scorer is None or self.trained

    @property
    def has_probe(self) -> bool:
        """Whether the model is scored by a probe of its own."""
        return self.scorer == PROBE

    @field_validator("context_template")
    @classmethod
    def _has_both_fields(cls, template: str) -> str:
        if "{context}" not in template or "{question}" not in template:
            raise ValueError("must hold {context} and {question}")
        try:
            template.format(context="", question="")
        except LookupError as error:
            raise ValueError(f"has an unknown field, {error}") from error
        return template

    @classmethod
    def untrained(cls, base_model: str | None = None) -> Self:
        """Settings for a model that can only be asked for tags."""
        return cls(base_model=base_model, instruction=TAGGING_INSTRUCTION, trained=False)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a settings file, or the one in a model's folder."""
        file = Path(path) / SETTINGS_FILE if Path(path).is_dir() else Path(path)
        try:
            fields = json.loads(file.read_bytes())
            check_version(fields, FORMAT_VERSION)
            if unknown := ", ".join(sorted(fields.keys() - cls.model_fields.keys())):
                raise ValueError(f"it is from a newer release, or has misspelt fields: {unknown}")
            if str(fields.get("scorer")).startswith("./"):
                fields["scorer"] = str((file.parent / fields["scorer"]).resolve())
            return cls.model_validate(fields | {"format_version": FORMAT_VERSION})
        except (OSError, ValueError) as error:
            raise ModelLoadError(f"Can't read the settings in {file}: {error}") from error

    def save(self, folder: str | Path) -> None:
        """Write the settings into a model's folder."""
        replace_file(Path(folder) / SETTINGS_FILE, f"{self.model_dump_json(indent=2)}\n".encode())
