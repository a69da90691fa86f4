"""Writing a trained adapter as a folder that `ConfidenceLM.from_pretrained` loads."""

from pathlib import Path
from typing import Any

from lovec.settings import Settings

_CARD = """---
base_model: {base_model}
library_name: peft
tags: [lovec, lora, confidence]
---

# {name}

A LoRA adapter that makes {base_model} follow each sentence with a confidence from 0 to 10.
It was trained on {answers} rated answers. Its scores have not been measured: do that on
answers that it has not seen before you rely on them.

```python
from lovec import ConfidenceLM

lm = ConfidenceLM.from_pretrained("{name}")
```
"""


def save_adapter(model: Any, settings: Settings, folder: Path, *, answers: int) -> None:
    """Save a peft model's adapter in half precision, with its settings and a model card."""
    weights = {name: p.detach().half() for name, p in model.named_parameters() if p.requires_grad}
    model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
    settings.save(folder)
    card = _CARD.format(base_model=settings.base_model, name=folder.name, answers=answers)
    (folder / "README.md").write_text(card, encoding="utf-8")
