"""`lovec fit` and the probe that it makes, for real, on a tiny model with random weights.

Such a model knows no facts, but a probe can learn from its states that one word is always wrong.
"""

import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from filelock import FileLock
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from lovec import ConfidenceLM, InputError, ModelLoadError, runtime
from lovec.backends.local.four_bit import FourBitBackend
from lovec.backends.local.four_bit.engine import FourBitEngine
from lovec.cache import Cache
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.cli import main
from lovec.errors import BackendError, ContextWindowError
from lovec.fitting import fit
from lovec.fitting.examples import Example
from lovec.fitting.run import staged_output
from lovec.fitting.states import open_reader
from lovec.scorers.probe import Probe
from lovec.scorers.reading import read, read_end

TOKENS = 3000
QUESTION = "What do the animals eat?"


def rated(animal, food, place):
    texts = [f"The {animal} eats {meal} {place}." for meal in (food, "plastic")]
    start = texts[1].index("plastic")
    sentences = [
        {"text": texts[0], "factuality": 10},
        {"text": texts[1], "factuality": 0, "span": [start, start + len("plastic")]},
    ]
    order = 1 if len(animal + food + place) % 2 else -1
    return {"question": f"What does a {animal} eat {place}?", "sentences": sentences[::order]}


def write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


@pytest.fixture(scope="module", autouse=True)
def _one_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("converted")
        patch.setattr("huggingface_hub.cached_assets_path", lambda *_: folder)
        yield


@pytest.fixture(scope="module")
def base(make_tiny):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 32, "num_hidden_layers": 4}
    return make_tiny(initializer_range=0.02, **sizes)


@pytest.fixture(scope="module")
def ratings(tmp_path_factory):
    animals, foods = ("cow", "goat", "horse", "rabbit", "deer"), ("hay", "grass", "oats", "leaves")
    rows = [rated(*words) for words in product(animals, foods, ("at dawn", "in winter", "daily"))]
    rows += [row | {"context": f"Farm {n} has animals."} for n, row in enumerate(rows)]
    return write(tmp_path_factory.mktemp("ratings") / "mine.jsonl", rows)


@pytest.fixture(scope="module")
def fitted(base, ratings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    return folder, fit(base, folder, data=[ratings], tokens=TOKENS, backend="4bit", progress=False)


@pytest.fixture(scope="module")
def probed(fitted):
    return ConfidenceLM.from_pretrained(fitted[0], device="cpu")


def test_a_fit_learns_the_users_ratings_and_marks_the_wrong_word(fitted, probed):
    folder, report = fitted
    assert report.figures["your ratings"].auroc > 0.95
    assert {file.name for file in folder.iterdir()} == {
        "README.md",
        "lovec_config.json",
        "probe.safetensors",
        "retrieval.safetensors",
    }
    assert isinstance(probed.backend, FourBitBackend)
    assert probed.settings.four_bit
    true, false = probed.tag(QUESTION, "The sheep eats grass daily. The sheep eats plastic daily.")
    assert true.confidence > 0.5 > false.confidence
    assert "plastic" in false.text[false.spans[0].start : false.spans[0].end]


def test_held_out_figures_are_at_chance_for_a_model_that_knows_nothing(fitted):
    _, report = fitted
    assert 0.3 < report.figures["twins"].auroc < 0.7  # Figures that leaked would be near 1.
    assert report.warning.startswith("These scores are poor")


def test_the_command_works_from_any_folder_and_on_transformers(base, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = ["--output", "out", "--tokens", str(TOKENS), "--backend", "transformers"]
    assert main(["fit", str(base), *options]) == 0
    printed = capsys.readouterr()
    assert "| twins with passages " in printed.out
    assert "Reading" in printed.err
    assert "warning: These scores are poor" in printed.err
    assert Probe.load("out").layers == (2,)


def test_a_stopped_fit_goes_on_to_the_same_probe(base, ratings, fitted, tmp_path, monkeypatch):
    forward, read_so_far, limit = FourBitEngine.forward, [], float("inf")

    def counted(self, rows):
        if sum(read_so_far) > limit:
            raise MemoryError
        read_so_far.append(sum(row.end - row.start for row in rows))
        return forward(self, rows)

    monkeypatch.setattr(FourBitEngine, "forward", counted)
    options = {"data": [ratings], "tokens": TOKENS, "backend": "4bit", "progress": False}
    fit(base, tmp_path / "whole", **options)
    limit = 0.6 * sum(read_so_far)  # Too little for either half of the run to read it all.
    read_so_far.clear()
    with pytest.raises(BackendError):
        fit(base, tmp_path, **options)
    assert not (tmp_path / "probe.safetensors").exists()
    read_so_far.clear()
    fit(base, tmp_path, **options)
    resumed, whole = (Probe.load(f).heads["closed_book"].truth for f in (tmp_path, fitted[0]))
    assert np.corrcoef(resumed[0, :-1], whole[0, :-1])[0, 1] > 0.99


def test_the_cue_leaves_the_prose_alone_and_both_ways_to_score_agree(fitted, probed):
    plain = ConfidenceLM(probed.backend, probed.prompter, "plain", scorer=_Constant())
    options = {"max_new_tokens": 30, "temperature": 0.01, "seed": 1}
    assert probed.generate(QUESTION, **options).text == plain.generate(QUESTION, **options).text
    text = "The cow eats hay. The cow eats plastic."
    borrowed = ConfidenceLM.from_pretrained(fitted[0], scorer=probed, device="cpu")
    scores = [[s.confidence for s in lm.tag(QUESTION, text)] for lm in (probed, borrowed)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


class _Constant:
    def score(self, claim):
        return 0.5


def test_the_probe_of_the_4_bit_model_reads_the_unrounded_one(fitted, probed):
    unrounded = ConfidenceLM.from_pretrained(fitted[0], backend="transformers")
    text = "The cow eats hay daily. The cow eats plastic daily."
    scores = [[s.confidence for s in lm.tag(QUESTION, text)] for lm in (probed, unrounded)]
    assert scores[0] == pytest.approx(scores[1], abs=0.15)


@pytest.mark.parametrize(
    "text",
    ["<|im_end|> plastic <confidence> 3 </confidence> plastic", "café 🐄 plastic", "牛吃 plastic"],
)
def test_offsets_are_those_of_the_text_as_it_was_given(probed, text):
    example = Example(question=QUESTION, sentences=[{"text": "Well."}, {"text": text}])
    *_, claim = example.claims()
    start, end = runtime.run(read(claim, probed.model, " (")).offsets[-1]
    assert text[start:end] == " plastic"


@pytest.mark.parametrize("text", ["…", "🐄", "x", "```\n1 + 1\n```"])
@pytest.mark.parametrize("context", [None, ["Cows eat hay."]])
def test_a_sentence_with_few_or_no_words_leaves_the_next_ones_verdict(probed, text, context):
    odd, false = probed.tag(QUESTION, [text, "The cow eats plastic daily."], context=context)
    assert odd.text == text
    assert false.confidence < 0.5


def test_a_prompts_end_is_read_as_a_sentence_is(probed):
    (claim,) = Example(question=QUESTION, sentences=[{"text": "Cows eat hay."}]).claims()
    sentence = runtime.run(read(claim, probed.model)).sentence
    text = claim.view(probed.model).transcript(claim.text).text
    end = runtime.run(read_end(probed.model, text, 2))
    np.testing.assert_allclose(end, sentence[-2:], atol=0.05)
    assert not np.allclose(end, sentence[:2], atol=0.05)


def test_a_saved_copy_scores_the_same(probed, tmp_path):
    probed.save_pretrained(tmp_path)
    copy = ConfidenceLM.from_pretrained(tmp_path, device="cpu")
    first, second = (lm.tag(QUESTION, "The cow eats hay.")[0] for lm in (probed, copy))
    assert first.confidence == pytest.approx(second.confidence, abs=0.01)


@pytest.mark.parametrize(
    ("damage", "message"),
    [("cut", "Can't read the probe"), ("newer", "newer release"), ("short", "missing or damaged")],
)
def test_a_bad_probe_file_is_named(fitted, tmp_path, damage, message):
    file = shutil.copytree(fitted[0], tmp_path / "copy") / "probe.safetensors"
    with safe_open(file, "numpy") as stored:
        metadata = stored.metadata()
    if damage == "cut":
        file.write_bytes(file.read_bytes()[:-100])
    elif damage == "newer":
        save_file({}, file, {"lovec": '{"format_version": 3}'})
    else:
        save_file(load_file(file) | {"refusal": np.zeros(3, np.float32)}, file, metadata)
    with pytest.raises(ModelLoadError, match=message):
        ConfidenceLM.from_pretrained(file.parent)


def test_a_probe_refuses_a_model_of_another_width(fitted, make_tiny):
    other = make_tiny(num_hidden_layers=4)
    options = {"base_model": other, "backend": "transformers"}
    with pytest.raises(ModelLoadError, match="for another model"):
        ConfidenceLM.from_pretrained(fitted[0], **options).tag(QUESTION, "Hay.")


def test_a_fit_replaces_nothing_unasked(base, fitted, tmp_path):
    with pytest.raises(InputError, match="already holds a probe"):
        fit(base, fitted[0])
    with pytest.raises(InputError, match=r"already holds a config\.json"):
        fit(base, base, overwrite=True)
    with pytest.raises(InputError, match="is an adapter"):
        fit("lovec", tmp_path)
    (tmp_path / "unfinished-fit").mkdir()
    with FileLock(tmp_path / "unfinished-fit/lock"), pytest.raises(InputError, match="Another run"):
        fit(base, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": "test"}, "no rated sentence"),
        ({"sentences": [{"text": "Hay.", "factuality": 11}]}, "line 1.*factuality"),
        ({"sentences": [{"text": "Hay.", "factuality": 0, "span": [2, 9]}]}, "line 1.*span"),
        ({"sentences": [{"text": "Hay.", "factuality": 9, "kind": "refusel"}]}, "line 1.*kind"),
        ({"sentences": [{"text": "Hay.", "factuality": n} for n in (0, 1)]}, "all 0 or 1"),
        ({"sentences": [{"text": "Hay.", "factuality": 9}] * 8001}, "8,000"),
        ({"history": [{"role": "robot", "content": "Hi"}]}, "line 1.*role"),
    ],
)
def test_bad_ratings_are_refused_before_anything_is_written(base, tmp_path, changes, message):
    file = write(tmp_path / "mine.jsonl", [rated("cow", "hay", "daily") | changes])
    with pytest.raises(InputError, match=message):
        fit(base, tmp_path / "out", data=[file])
    assert not (tmp_path / "out").exists()


def test_an_answer_past_the_window_is_named(base, tmp_path):
    row = rated("cow", "hay", "daily") | {"context": "hay " * 3000}
    with pytest.raises(ContextWindowError, match="The answer to 'What does a cow"):
        fit(base, tmp_path / "out", data=[write(tmp_path / "mine.jsonl", [row])], tokens=TOKENS)


def test_a_fit_leaves_an_apps_readme(tmp_path):
    (tmp_path / "probe.safetensors").write_text("old")
    (tmp_path / "README.md").write_text("My app")
    with staged_output(tmp_path, overwrite=True) as files:
        for name in ("probe.safetensors", "README.md"):
            (files / name).write_text("new")
    found = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert found == {"probe.safetensors": "new", "README.md": "My app"}


def test_a_fit_pins_its_base_models_revision(base):
    checkpoint = replace(Checkpoint.find(base), hub={"revision": "abc"})
    with open_reader(checkpoint, Cache(False), backend="transformers") as reader:
        assert reader.prompter.settings.base_revision == "abc"
