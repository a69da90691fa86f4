"""Writing a trained model as a folder that `ConfidenceLM.from_pretrained` loads."""

from pathlib import Path
from typing import Any

from lovec.checkpoints.settings import Settings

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
    describe(folder, settings, "peft", f"This LoRA adapter's last training was {training}.")


def describe(folder: Path, settings: Settings, library: str, origin: str) -> None:
    """Write a model's card and settings. `origin` is a sentence on how it was made."""
    card = _CARD.format(
        base_model=settings.base_model, library=library, name=folder.name, origin=origin
    )
    (folder / "README.md").write_text(card, encoding="utf-8")
    settings.save(folder)  # Last, so that it marks the folder as whole.
