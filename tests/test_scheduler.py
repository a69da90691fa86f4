"""How requests share passes and caches, on both engines that batch."""

import asyncio

import numpy as np
import pytest

from lovec import ConfidenceLM, ContextWindowError, InputError, runtime
from lovec.backends.local import backend as local
from lovec.backends.local.four_bit import FourBitBackend
from lovec.backends.local.four_bit.engine import FourBitEngine
from lovec.backends.local.packed import PackedEngine
from lovec.backends.local.transformers import TransformersBackend
from lovec.checkpoints.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning", "ignore:The answer is")


def text(seed, count):
    return tuple(np.random.default_rng(seed).integers(3, 300, count).tolist())


@pytest.fixture(scope="module")
def folder(make_tiny, few_tokens):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "num_hidden_layers": 3}
    return make_tiny("llama", few_tokens, **sizes, initializer_range=0.05)


@pytest.fixture(params=[FourBitBackend, TransformersBackend])
def load(request, folder, few_tokens):
    def load(**options):
        backend = request.param.load(Checkpoint.find(folder), few_tokens, layers=(1, 2), **options)
        backend.scheduler.model.pass_size = 32
        return backend

    return load


@pytest.fixture
def work(monkeypatch):
    """For each pass, the tokens that the lower blocks read, and those that the upper ones read."""
    seen = []

    def recording(forward):
        def record(engine, rows):
            lower = sum(max(0, row.end - row.cache.lower) for row in rows)
            seen.append((lower, sum(r.end - r.start for r in rows if not r.cache.shallow)))
            return forward(engine, rows)

        return record

    for engine in (FourBitEngine, PackedEngine):
        monkeypatch.setattr(engine, "forward", recording(engine.forward))
    return seen


def logprobs(backend, tokens, session=None):
    return backend.scheduler.ask((session or backend.session()).cache, tokens)


def test_deciding_writing_and_scoring_share_one_reading(load, work):
    backend, passages, cue, answer = load(), text(0, 200), text(1, 5), text(2, 20)
    runtime.run(backend.session().states(passages + cue, 200))
    stops_early = backend.scheduler.model.stops_early
    assert np.sum(work, axis=0).tolist() == [205, 0 if stops_early else 205]
    written = runtime.run(logprobs(backend, passages + answer, writer := backend.session()))
    states = runtime.run(writer.states(passages + answer + cue, 200))
    assert np.sum(work, axis=0).tolist() == [230, 220 if stops_early else 230]
    assert written == pytest.approx(runtime.run(logprobs(load(), passages + answer)), abs=0.02)
    expected = runtime.run(load().session().states(passages + answer + cue, 200))
    assert np.linalg.norm(states - expected) < 0.02 * np.linalg.norm(expected)


def test_a_chats_history_is_not_read_again_after_another_chat(folder, work):
    lm = ConfidenceLM.from_pretrained(folder, backend="4bit", scorer=lambda claim: 0.5)
    chat = [{"role": "user", "content": "Tell me about cats. " * 20}]
    reply = lm.generate(chat, max_new_tokens=1)
    lm.generate("Who was Marie Curie?", max_new_tokens=1)
    work.clear()
    chat += [{"role": "assistant", "content": "Cats."}, {"role": "user", "content": "Why?"}]
    new = lm.generate(chat, max_new_tokens=1).usage.input_tokens - reply.usage.input_tokens
    assert sum(lower for lower, _ in work) == new


def test_more_requests_than_rows_each_get_their_own_result(load):
    backend, prompts = load(), [text(0, 30) + text(seed, seed) for seed in range(1, 13)]
    together = runtime.run_all(logprobs(backend, prompt) for prompt in prompts)
    other = load()
    for prompt, found in zip(prompts, together, strict=True):
        assert found == pytest.approx(runtime.run(logprobs(other, prompt)), abs=0.02)


def test_a_short_request_is_not_held_up_by_a_long_one(load, work):
    backend, prompt = load(), text(1, 28)

    async def race():
        long, session = asyncio.create_task(logprobs(backend, text(0, 1000))), backend.session()
        await asyncio.sleep(0)
        for end in range(20, 28):
            await logprobs(backend, prompt[:end], session)
        meanwhile = sum(lower for lower, _ in work)
        await long
        return meanwhile

    assert runtime.run(race()) < 4 * len(prompt)


def test_requests_that_do_not_fit_in_memory_together_take_turns(load):
    backend, ended = load(context_window=300), []

    async def ask(seed, count):
        await logprobs(backend, text(seed, count))
        ended.append(count)

    runtime.run_all([ask(0, 250), ask(1, 100), ask(2, 20)])
    assert ended == [20, 250, 100]


def test_memory_limits_the_context_window(folder, monkeypatch, work):
    monkeypatch.setattr(local.psutil, "virtual_memory", lambda: type("", (), {"total": 2**20}))
    lm = ConfidenceLM.from_pretrained(folder, backend="4bit", scorer=lambda claim: 0.5)
    with pytest.raises(ContextWindowError, match="window of 341 tokens"):
        lm.generate("Cats. " * 400)
    assert not work
    with pytest.raises(InputError, match="context_window must be"):
        ConfidenceLM.from_pretrained(folder, context_window=0)
