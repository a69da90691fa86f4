"""A backend whose states are kept on disk, so that a stopped fit reads nothing twice."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any, cast

import numpy as np

from lovec.backends.base import Backend, OpenSession
from lovec.scorers.reading import normalised
from lovec.text.candidates import Tokens

FORMAT_VERSION = 1


class StoredStates(Backend):
    """Each file is named after all that its states depend on, so none can be stale.

    Args:
        identity: Values that tell this model, engine and choice of layers from any other.
    """

    continues_answers = True

    def __init__(self, backend: Backend, folder: Path, identity: object) -> None:
        self.backend, self.folder, self.identity = backend, folder, identity
        self.context_window = backend.context_window
        folder.mkdir(parents=True, exist_ok=True)

    def session(self) -> Any:
        return _Session(self, cast(OpenSession, self.backend.session()))

    async def close(self) -> None:
        await self.backend.close()


class _Session:
    def __init__(self, store: StoredStates, session: OpenSession) -> None:
        self._store, self._session = store, session
        self.continue_text = session.continue_text

    async def states(self, tokens: Tokens, start: int) -> np.ndarray:
        key = json.dumps([FORMAT_VERSION, self._store.identity, tokens, start])
        file = self._store.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        try:
            states: np.ndarray = np.load(file)
        except (OSError, ValueError, EOFError):
            states = normalised(await self._session.states(tokens, start)).astype(np.float16)
            partial = file.with_name(f"{uuid.uuid4().hex}.partial.npy")
            np.save(partial, states)
            partial.replace(file)
        return states
