"""Training sees what the model itself computes: with windows, soft caps and a vision tower."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from lovec import ConfidenceLM, InputError
from lovec.training.packing import PrefixTree
from lovec.training.sft_config import ScoreSFTConfig
from lovec.training.starting_model import StartingModel
from tests.helpers import FALSE, TRUE, recipe, row, write

MIXED = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}


@pytest.fixture(scope="module")
def with_vision(make_tiny):
    folder = make_tiny("gemma3_text", **MIXED)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=AutoConfig.from_pretrained(folder).to_dict(),
        vision_config={**sizes, "num_hidden_layers": 3, "image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def assert_packs_exactly(folder):
    model = StartingModel(ScoreSFTConfig(model=str(folder), use_cpu=True)).load_base()
    stock = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tree, sequences = PrefixTree(), [[5, 6, 7, 8, 9, 10], [5, 6, 11, 12, 13, 14], [4, 7]]
    places = [tree.add(sequence) for sequence in sequences]
    packed = model(**tree.inputs_for(model)).logits[0]
    for sequence, at in zip(sequences, places, strict=True):
        assert torch.allclose(packed[at], stock(torch.tensor([sequence])).logits[0], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("mistral", {"sliding_window": 3}),
        ("qwen2", {"sliding_window": 3, "use_sliding_window": False}),
        ("qwen2", {"sliding_window": 3, "use_sliding_window": True, "max_window_layers": 1}),
        ("gemma2", {"sliding_window": 3, "attn_logit_softcapping": 0.05}),
        ("gemma3_text", MIXED),
    ],
)
def test_a_packed_row_gets_the_stock_logits(make_tiny, few_tokens, kind, changes):
    assert_packs_exactly(make_tiny(kind, few_tokens, **changes))


def test_layers_that_no_mask_steers_are_refused(make_tiny, few_tokens):
    folder = make_tiny("lfm2", few_tokens, layer_types=["conv", "full_attention"])
    with pytest.raises(InputError, match=r"kind conv.*method: paper"):
        PrefixTree().inputs_for(AutoModelForCausalLM.from_pretrained(folder))


def test_a_model_with_a_vision_tower_trains_its_language_model_only(with_vision, tmp_path):
    assert_packs_exactly(with_vision)
    data = write(tmp_path / "rated.jsonl", [row((TRUE, 9)), row((FALSE, 2))] * 3)
    flags = ["--data", data, "--max_steps", 1, "--warmup_steps", 0]
    flags += ["--lr_scheduler_type", "constant", "--lr_scheduler_kwargs", "{}"]
    recipe("train_sft", *flags, "--model", with_vision, "--output_dir", tmp_path / "sft")
    recipe("train_grpo", *flags, "--model", tmp_path / "sft", "--output_dir", tmp_path / "grpo")
    before, after = (load_file(tmp_path / n / "adapter_model.safetensors") for n in ("sft", "grpo"))
    assert all("language_model.layers.1." in name for name in after)
    assert any(not before[name].equal(after[name]) for name in after)
    assert 0 < ConfidenceLM.from_pretrained(tmp_path / "grpo").tag("Q?", TRUE)[0].confidence < 1
