"""The batching engine against transformers' own forward pass, on tiny real models."""

import asyncio
import gc
from functools import wraps

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaForCausalLM

from lovec import BackendError, ConfidenceLM, runtime
from lovec.backends.base import Transcript
from lovec.backends.local.kv_cache import KVCache, new_tokens
from lovec.backends.local.onednn import PRIVATE_OPERATORS
from lovec.backends.local.packed import PackedEngine
from lovec.text.tags import SCORE_PREFIX, format_tag
from lovec.types.decoding import Decoding

pytestmark = pytest.mark.filterwarnings("ignore::lovec.UncalibratedWarning")

SENTENCES = ["Cats purr.", "Dogs bark at the moon.", "Fish swim."]


@pytest.fixture
def model(tiny):
    return ConfidenceLM.from_pretrained(tiny)


@pytest.fixture
def passes(monkeypatch):
    """For each forward pass, the number of tokens of each sequence in it."""
    seen, forward = [], PackedEngine.forward

    def record(model, rows):
        seen.append([row.end - row.start for row in rows])
        return forward(model, rows)

    monkeypatch.setattr(PackedEngine, "forward", record)
    return seen


@torch.no_grad()
def plain_confidence(reference, tokenizer, text):
    def next_token(text, token):
        logits = reference(torch.tensor([tokenizer.encode(text)], device=reference.device)).logits
        return logits[0, -1].softmax(dim=-1)[tokenizer.encode(token)[0]].item()

    weights = [next_token(text, str(score)[0]) for score in range(11)]
    weights[1] *= next_token(text + "1", " </")
    weights[10] *= next_token(text + "1", "0")
    return sum(score * weight for score, weight in enumerate(weights)) / sum(weights) / 10


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("gemma2", {"sliding_window": 8, "attn_logit_softcapping": 1.0}),
    ],
)
def test_scores_and_text_equal_those_of_plain_transformers(make_tiny, kind, changes):
    folder = make_tiny(kind, **changes)
    model = ConfidenceLM.from_pretrained(folder, device="cpu")
    tokenizer = model.prompter.tokenizer
    reference = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")

    answer, _ = model.tag_batch(["Q?", "Another question?"], [SENTENCES, SENTENCES[::-1]])
    text = prompt = model.prompter.render("Q?")
    for statement in answer:
        text += statement.delta
        expected = plain_confidence(reference, tokenizer, text + SCORE_PREFIX)
        assert statement.confidence == pytest.approx(expected, abs=1e-4)
        text += format_tag(statement.score)

    async def write():
        chunks = model.backend.session().continue_text(
            Transcript([], prompt), Decoding(max_new_tokens=12)
        )
        return "".join([chunk.text async for chunk in chunks])

    ids = torch.tensor([tokenizer.encode(prompt)])
    expected = reference.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :]
    assert runtime.run(write()) == tokenizer.decode(expected, skip_special_tokens=True)


def test_tagging_takes_one_pass_a_sentence_and_reads_each_token_once(model, passes):
    answer = model.tag("Q?", SENTENCES)
    text = model.prompter.render("Q?") + "".join(s.delta + format_tag(s.score) for s in answer)
    assert len(passes) == len(SENTENCES)
    assert sum(map(sum, passes)) <= model.prompter.count_tokens(text)


def test_a_batch_shares_passes_and_its_common_start_and_drops_finished_rows(model, passes):
    context = ["A long passage. " * 40]
    model.backend.scheduler.model.pass_size = 1024
    texts = [SENTENCES[:1], SENTENCES, SENTENCES, SENTENCES]
    model.tag_batch(["A?", "B?", "C?", "D?"], texts, contexts=[context] * 4)
    assert [len(rows) for rows in passes] == [1, 3, 3, 3]
    assert passes[0][0] > 160 > sum(passes[1])


def test_a_long_prompt_is_read_in_parts_with_the_same_result(model, tiny, passes):
    prompt = "Tell me. " * 50
    whole = model.tag(prompt, SENTENCES)
    model = ConfidenceLM.from_pretrained(tiny)
    model.backend.scheduler.model.pass_size = 32
    passes.clear()
    parts = model.tag(prompt, SENTENCES)
    assert 32 <= max(map(sum, passes)) <= 34
    assert [s.confidence for s in parts] == pytest.approx([s.confidence for s in whole], abs=1e-4)


def test_caches_are_freed_with_their_answers(model):
    model.backend.scheduler.capacity = 4000
    gc.disable()
    try:
        model.generate_batch([f"Q{i}?" for i in range(20)], batch_size=4, max_new_tokens=3)
        assert len(model.backend.scheduler._caches) <= 4
    finally:
        gc.enable()


def test_a_failed_pass_changes_no_state(model, monkeypatch):
    expected = [s.confidence for s in model.tag("Q?", SENTENCES)]
    write, calls = KVCache.write, iter(range(100))

    def fail_midway(*arguments):
        if next(calls) == 3:
            raise torch.OutOfMemoryError("no memory")
        return write(*arguments)

    monkeypatch.setattr(KVCache, "write", fail_midway)
    with pytest.raises(BackendError, match="no memory"):
        model.tag("Q?", SENTENCES[::-1])
    assert [s.confidence for s in model.tag("Q?", SENTENCES)] == pytest.approx(expected, abs=1e-4)


async def test_only_the_request_at_fault_fails(model, monkeypatch):
    expected = (await model.atag("Q?", SENTENCES[0]))[0].confidence
    forward, (moon,) = PackedEngine.forward, model.prompter.tokenizer.encode(" moon")

    def fail_on_the_moon(engine, rows):
        if moon in new_tokens(rows):
            raise torch.OutOfMemoryError("no memory")
        return forward(engine, rows)

    monkeypatch.setattr(PackedEngine, "forward", fail_on_the_moon)
    calls = (model.atag("Q?", sentence) for sentence in SENTENCES)
    cats, dogs, fish = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(dogs, BackendError)
    assert (cats[0].confidence, fish.text) == (pytest.approx(expected, abs=1e-4), SENTENCES[2])


async def test_cancelling_stops_the_decoding(model, passes):
    task = asyncio.create_task(model.agenerate("Q?", max_new_tokens=1500))
    while len(passes) < 3:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    task.cancel()
    await asyncio.wait([task])
    await model.atag("Q?", "A.")
    passes.clear()
    await model.atag("Q?", "A.")
    assert [len(rows) for rows in passes] == [1]


def test_a_closed_model_says_so(model):
    model.close()
    with pytest.raises(BackendError, match="closed"):
        model.generate("Q?")


def test_the_logits_to_keep_are_on_no_device(tiny, monkeypatch):
    """As a tensor they would be on the first of several GPUs, and the last layer on another."""
    kept, forward = [], LlamaForCausalLM.forward

    @wraps(forward)
    def watch(self, *arguments, **options):
        kept.append(options.get("logits_to_keep"))
        return forward(self, *arguments, **options)

    monkeypatch.setattr(LlamaForCausalLM, "forward", watch)
    ConfidenceLM.from_pretrained(tiny).tag("Who?", SENTENCES[0])
    assert kept
    assert not any(isinstance(places, torch.Tensor) for places in kept)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here.")
@pytest.mark.parametrize("name", PRIVATE_OPERATORS)
def test_torch_still_has_the_private_operator(name):
    assert hasattr(torch.ops.mkldnn, name)
