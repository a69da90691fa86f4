import json
import shutil
import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from lovec import ConfidenceLM, InputError, ModelLoadError, Settings, UncalibratedWarning
from lovec.checkpoints.checkpoint import Checkpoint, on_best_device
from lovec.checkpoints.saving import save_model
from lovec.checkpoints.settings import SETTINGS_FILE

pytestmark = pytest.mark.filterwarnings("error::lovec.UncalibratedWarning")

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


@pytest.fixture
def adapter(tiny, tmp_path):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    folder = tmp_path / "adapter"
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), lora).save_pretrained(folder)
    Settings(base_model=str(tiny)).save(folder)
    return folder


def confidence(folder, **options):
    return ConfidenceLM.from_pretrained(folder, **options).tag("Q?", "Cats purr.")[0].confidence


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_in_bfloat16_an_adapter_stays_apart_and_the_scores_hold(lm):
    texts = ["Paris is the capital of France.", "It was founded in 1887 by Karl Jensen."]
    halved = ConfidenceLM.from_pretrained("lovec-360m", dtype="bfloat16")
    assert any("lora_A" in name for name, _ in halved.backend.scheduler.model.model.named_modules())
    found, expected = ([s.confidence for s in m.tag("Paris?", texts)] for m in (halved, lm))
    assert found == pytest.approx(expected, abs=0.02)


def test_a_model_offloaded_to_disk_scores_the_same(adapter, tmp_path):
    parts = ("model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head")
    places = {**dict.fromkeys(parts, "cpu"), "model.layers.1": "disk"}
    offloaded = confidence(adapter, device_map=places, offload_folder=tmp_path / "offload")
    assert offloaded == pytest.approx(confidence(adapter), abs=1e-4)


def test_an_adapter_scores_like_peft_merged_and_unlike_its_base(adapter, tiny, tmp_path):
    base, merged = (shutil.copytree(tiny, tmp_path / name) for name in ("base", "merged"))
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), adapter)
    model.merge_and_unload().save_pretrained(merged)
    Settings().save(base)
    Settings().save(merged)
    assert confidence(adapter) == pytest.approx(confidence(merged), abs=1e-5)
    assert confidence(adapter) == pytest.approx(confidence(adapter, base_model=base), abs=1e-5)
    assert confidence(adapter) != pytest.approx(confidence(base), abs=1e-3)


def test_no_kernels_are_fetched_from_the_hub(adapter):
    assert not ConfidenceLM.from_pretrained(adapter).backend.scheduler.model.model.use_kernels


def test_a_saved_adapter_loads_and_is_not_overwritten_unasked(adapter, tmp_path):
    lm = ConfidenceLM.from_pretrained(adapter)
    lm.save_pretrained(tmp_path / "a" / "copy")
    assert confidence(tmp_path / "a" / "copy") == pytest.approx(confidence(adapter))
    with pytest.raises(InputError, match="overwrite=True"):
        lm.save_pretrained(tmp_path / "a" / "copy")
    lm.save_pretrained(tmp_path / "a" / "copy", overwrite=True)


def test_a_plain_model_warns_once_also_after_saving(tiny, tmp_path):
    with pytest.warns(UncalibratedWarning, match="uncalibrated") as caught:
        lm = ConfidenceLM.from_pretrained(tiny)
    assert [w.filename for w in caught if w.category is UncalibratedWarning] == [__file__]
    expected = lm.tag("Q?", "Cats purr.")[0].confidence
    lm.save_pretrained(tmp_path)
    with pytest.warns(UncalibratedWarning):
        assert confidence(tmp_path) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda a: shutil.rmtree(a), "does not exist"),
        (lambda a: (a / WEIGHTS).unlink(), f"missing {WEIGHTS}"),
        (lambda a: (a / CONFIG).unlink(), CONFIG),
        (lambda a: (a / CONFIG).write_text("{"), CONFIG),
        (lambda a: (a / WEIGHTS).write_bytes((a / WEIGHTS).read_bytes()[:-9]), "corrupt"),
        (lambda a: edit(a / CONFIG, base_model_name_or_path="a/b"), "another base model"),
        (lambda a: edit(a / CONFIG, target_modules=["q_proj"]), "don't fit"),
        (lambda a: edit(a / SETTINGS_FILE, format_version=5, new=1), "newer release"),
        (lambda a: edit(a / SETTINGS_FILE, context_template="{a}"), "context_template"),
        (lambda a: (a / SETTINGS_FILE).write_text("[]"), SETTINGS_FILE),
    ],
)
def test_a_damaged_adapter_is_named(adapter, damage, cause):
    damage(adapter)
    with pytest.raises(ModelLoadError, match=cause):
        ConfidenceLM.from_pretrained(adapter)


@pytest.mark.parametrize("changes", [{"hidden_size": 64}, {"num_hidden_layers": 3}])
def test_an_adapter_for_another_base_model_is_refused(adapter, make_tiny, changes):
    with pytest.raises(ModelLoadError, match="another base model"):
        ConfidenceLM.from_pretrained(adapter, base_model=make_tiny(**changes))


def test_a_name_that_is_no_folder_and_no_hub_id_is_named():
    with pytest.raises(ModelLoadError, match="not a folder"):
        ConfidenceLM.from_pretrained("runs/not/there")


def test_an_unknown_backend_is_named(adapter):
    with pytest.raises(InputError, match="'onnx'"):
        ConfidenceLM.from_pretrained(adapter, backend="onnx")


def test_bundled_weights_pin_their_base_unless_a_revision_is_given(tmp_path):
    pinned = Checkpoint.find("lovec-3b")
    assert pinned.hub == {"revision": "fcdab600285a1a9288ed2b08a38e2499bb9cca79"}
    asked = {"revision": "v2", "token": "secret", "cache_dir": tmp_path}
    assert Checkpoint.find("lovec-3b", hub=asked).hub == asked
    assert "secret" not in repr(Checkpoint.find("lovec-3b", hub=asked))
    assert Checkpoint.find("lovec-3b", base_model=tmp_path).hub == {}
    save_model(pinned, pinned.settings, tmp_path, overwrite=False)
    assert Checkpoint.find(tmp_path).hub == pinned.hub


def test_the_writer_loads_only_when_it_has_to_write(adapter):
    (adapter / WEIGHTS).write_bytes(b"damaged")
    lm = ConfidenceLM.from_pretrained(adapter, scorer=lambda claim: 0.25)
    assert lm.tag("Q?", "Cats purr.")[0].confidence == 0.25
    lm.close()
    with pytest.raises(ModelLoadError):
        lm.generate("Q?")


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_save_that_fails_leaves_the_old_model_whole(adapter, monkeypatch):
    def disk_fills_up(source, target):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    before, lm = files(adapter), ConfidenceLM.from_pretrained("lovec-3b", scorer="evidence")
    monkeypatch.setattr("shutil.copyfile", disk_fills_up)
    with pytest.raises(OSError, match="No space"):
        lm.save_pretrained(adapter, overwrite=True)
    assert files(adapter) == before


def test_saving_touches_no_file_of_an_app(tiny, tmp_path):
    own = {"README.md": b"# My app", "config.json": b'{"port": 80}'}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    for name in ("lovec-360m", "lovec-3b"):
        ConfidenceLM.from_pretrained(name, scorer="evidence").save_pretrained(
            tmp_path, overwrite=True
        )
        assert files(tmp_path).items() > own.items()
    assert WEIGHTS not in files(tmp_path)
    before, full = files(tmp_path), ConfidenceLM.from_pretrained(tiny, scorer="evidence")
    with pytest.raises(InputError, match=r"config\.json is no model's file"):
        full.save_pretrained(tmp_path, overwrite=True)
    assert files(tmp_path) == before


def test_saving_over_a_model_replaces_its_card(tmp_path):
    for name in ("lovec-360m", "lovec-3b"):
        lm = ConfidenceLM.from_pretrained(name, scorer="evidence")
        lm.save_pretrained(tmp_path, overwrite=True)
        assert files(tmp_path)["README.md"] == files(Checkpoint.find(name).folder)["README.md"]


def test_settings_of_format_version_1_open_also_as_windows_saves_them(tmp_path):
    stored = {
        "format_version": 1,
        "base_model": "a/b",
        "instruction": "Tag.",
        "context_template": "{question} {context}",
        "passage_separator": "\n",
        "trained": True,
    }
    text = json.dumps(stored, indent=2).replace("\n", "\r\n")
    (tmp_path / SETTINGS_FILE).write_bytes(text.encode("utf-8-sig"))
    assert Settings.load(tmp_path).model_dump() == Settings().model_dump() | stored | {
        "format_version": 4
    }


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_lovec_loads_nothing_heavy():
    heavy = "{'torch', 'transformers', 'numpy', 'openai'}"
    assert python(f"import sys, lovec.cli; print({heavy} & set(sys.modules))").stdout == "set()\n"


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("langchain_core", "import langchain_lovec", "langchain"),
        ("llama_index", "import llama_index_lovec", "llama-index"),
        ("trl", "import lovec.cli.train", "train"),
        ("datasets", "import lovec.cli.train", "train"),
        ("numpy", "import lovec.evaluation.pictures", "eval"),
        ("vllm", "lovec.ConfidenceLM.from_pretrained('lovec-360m', backend='vllm')", "vllm"),
        ("openai", "lovec.ConfidenceLM.from_server('http://127.0.0.1', 'm')", "client"),
    ],
)
def test_a_missing_extra_gives_its_install_command(missing, code, extra):
    result = python(f"import sys, lovec; sys.modules['{missing}'] = None; {code}")
    assert f"pip install 'lovec[{extra}]'" in result.stderr.splitlines()[-1]


def test_the_evidence_scorer_downloads_nothing_when_told_so(tmp_path):
    lm = ConfidenceLM.from_pretrained(scorer="evidence", cache_dir=tmp_path, local_files_only=True)
    with pytest.raises(ModelLoadError, match="NLI model"):
        lm.tag("Who?", "Ada.", context=["Ada."])


def test_a_small_model_gives_way_to_the_cpu_unless_a_device_is_named():
    def load(device):
        if device != "cpu":
            raise ModelLoadError("CUDA out of memory")
        return device

    with pytest.warns(UserWarning, match="too full"):
        assert on_best_device(load, None) == "cpu"
    with pytest.raises(ModelLoadError):
        on_best_device(load, "cuda")
