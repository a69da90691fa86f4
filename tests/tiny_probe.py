"""A tiny SmolLM3 and a probe for it, both with random weights. They need no download."""

import string

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from lovec import Settings
from lovec.scorers.probe import CASES, NOT_CLAIMS, Heads, Probe
from lovec.scorers.signals import POOLS, SENTENCE_SIGNALS, WORD_SIGNALS

SENTENCES = ["Cats purr.", "Dogs bark at the moon.", "Fish swim in 3 seas."]
WIDTH, LAYERS = 256, (3, 1)

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant: "


def save_tiny(folder):
    """Save the model, with a tokenizer of single characters and pairs of letters."""
    pairs = [(first, second) for first in "aeiou" for second in string.ascii_lowercase]
    names = ["</s>", *string.printable[:96], "\n", *map("".join, pairs)]
    vocabulary = {name: number for number, name in enumerate(dict.fromkeys(names))}
    characters = Tokenizer(models.BPE(vocabulary, pairs))
    characters.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    characters.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(
        tokenizer_object=characters, eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    config = AutoConfig.for_model(
        "smollm3",
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        intermediate_size=128,
        num_hidden_layers=5,
        num_attention_heads=4,
        num_key_value_heads=2,
        no_rope_layer_interval=2,
        max_position_embeddings=2048,
        initializer_range=0.05,
        pad_token_id=0,
        bos_token_id=0,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def with_probe(base, folder, **settings):
    """Save a model's folder that holds a probe for the model in `base`."""
    random, pool = np.random.default_rng(0), len(LAYERS) * WIDTH

    def weights(*shape):
        return random.normal(size=shape) / np.sqrt(shape[-1])

    focused = (POOLS + 1) * pool + 1
    shapes = [WIDTH + 1], [focused], [2, focused], [2, SENTENCE_SIGNALS + 1], [2, WORD_SIGNALS + 1]
    heads = {case: Heads(*(weights(*shape) for shape in shapes)) for case in CASES}
    kinds = {kind: np.zeros(POOLS * pool + 1) for kind in NOT_CLAIMS}
    Probe(LAYERS, WIDTH, " Wait", heads, kinds).save(folder)
    Settings(base_model=str(base), instruction="", trained=False, scorer="probe", **settings).save(
        folder
    )
    return folder
