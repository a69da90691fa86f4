"""Writing a trained model as a folder that `ConfidenceLM.from_pretrained` loads."""

from pathlib import Path
from typing import Any

from transformers import AutoModelForCausalLM

from lovec.backends.local.weights import merge_adapter
from lovec.checkpoints.checkpoint import Checkpoint, load_tokenizer, loading
from lovec.checkpoints.settings import Settings
from lovec.errors import InputError

_CARD = """---
base_model: {base_model}
library_name: {library}
tags: [lovec, confidence]
---

# {name}

{base_model}, made to follow each sentence with a confidence from 0 to 10.
{origin}
Measure its scores on answers that it has not seen before you rely on them.

```python
from lovec import ConfidenceLM

lm = ConfidenceLM.from_pretrained("{name}")
```
"""


def save_adapter(model: Any, settings: Settings, folder: Path, *, training: str) -> None:
    """Save a peft model's adapter in half precision, with its settings and a model card."""
    weights = {name: p.detach().half() for name, p in model.named_parameters() if p.requires_grad}
    model.save_pretrained(
        folder, state_dict=weights, selected_adapters=["default"], save_embedding_layers=False
    )
    _describe(folder, settings, "peft", f"This LoRA adapter's last training was {training}.")


def save_merged(adapter: str | Path, folder: Path, dtype: str = "float32") -> None:
    """Fold an adapter into its base model, and save the whole with tokenizer, settings and card."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another.")
    checkpoint = Checkpoint.find(adapter)
    if checkpoint.adapter is None:
        raise InputError(f"{checkpoint.name} is a full model: there is no adapter to merge.")
    with loading(f"the model {checkpoint.weights}"):
        base = AutoModelForCausalLM.from_pretrained(
            checkpoint.weights, dtype=dtype, **checkpoint.hub
        )
    merge_adapter(base, checkpoint.adapter, checkpoint.weights).save_pretrained(folder)
    load_tokenizer(checkpoint.weights, **checkpoint.hub).save_pretrained(folder)
    settings = checkpoint.settings.model_copy(update={"base_model": checkpoint.weights})
    origin = f"The adapter `{checkpoint.folder.name}` is merged into these {dtype} weights."
    _describe(folder, settings, "transformers", origin)


def _describe(folder: Path, settings: Settings, library: str, origin: str) -> None:
    card = _CARD.format(
        base_model=settings.base_model, library=library, name=folder.name, origin=origin
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
    settings.save(folder)  # Last, so that it marks the folder as whole.
