"""Time the 4-bit engine, scores included, beside llama.cpp's plain decoding at Q4_0.

python recipes/benchmark_engine.py --llama-bench build/bin/llama-bench

The two take turns, on the same number of threads. docs/results/speed.md has the method.
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import gguf
import numpy as np

from lovec import ConfidenceLM
from lovec.backends.local.files import read_json
from lovec.backends.local.four_bit import default_threads
from lovec.checkpoints.checkpoint import Checkpoint
from lovec.data.bundled import bundled_path
from lovec.errors import exit_on_error
from lovec.types.rated import read_rated

QUESTION = "Tell me about the history of Rome, at length."
COUNTRIES = ("France", "Japan", "Peru", "Kenya", "Italy", "Chile", "Egypt", "Spain", "Cuba", "Iran")
READ, WRITTEN, LONG = 256, 96, 2900


def write_gguf(model: str, file: Path) -> None:
    """Save random weights of the model's shape, in the types that `llama-quantize Q4_0` picks."""
    config = read_json(Checkpoint.find(model), "config.json")
    width, inner, heads = (
        config[name] for name in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    writer, random = gguf.GGUFWriter(file, config["model_type"]), np.random.default_rng(0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    def matrix(rows: int, columns: int, kind: gguf.GGMLQuantizationType, scale: int) -> np.ndarray:
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(256, size=(rows, columns // weights, size), dtype=np.uint8)
        blocks.view(np.float16)[..., scale] = 0.001
        return blocks.reshape(rows, -1)

    q4, q6 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q6_K
    keys = width // heads * config["num_key_value_heads"]
    shapes = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    shapes |= {"attn_output": (width, width), "ffn_down": (width, inner)}
    shapes |= {"ffn_gate": (inner, width), "ffn_up": (inner, width)}
    matrices = {name: matrix(*shape, q4, 0) for name, shape in shapes.items()}
    embeddings = matrix(config["vocab_size"], width, q6, -1)
    writer.add_tensor("token_embd.weight", embeddings, raw_dtype=q6)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for block in range(config["num_hidden_layers"]):
        for name, array in matrices.items():
            writer.add_tensor(f"blk.{block}.{name}.weight", array, raw_dtype=q4)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{block}.{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def texts(lm: ConfidenceLM, tokens: int, first: int) -> Iterator[str]:
    """Yield texts of so many tokens, each with a start of its own, so that none is cached."""
    tokenizer = lm.prompter.tokenizer
    assert tokenizer is not None
    answers = [row.answer for row in read_rated([bundled_path("data/answers.jsonl")], "train")]
    for start in range(first, len(answers), 20):
        words = tokenizer.tokenize(" ".join(answers[start : start + 100]))
        yield tokenizer.convert_tokens_to_string(words[:tokens])


async def timed(lm: ConfidenceLM, question: str, tokens: int) -> tuple[float, int]:
    """Return the seconds that a scored answer takes, and how many tokens it has."""
    start = time.perf_counter()
    answer = await lm.agenerate(question, max_new_tokens=tokens)
    return time.perf_counter() - start, answer.usage.output_tokens


async def compare(lm: ConfidenceLM, llama_bench: list[str], repeats: int) -> None:
    """Print the median of each pair of figures, and their ratio in each repeat."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    prompts, long_prompts = texts(lm, READ, 0), texts(lm, LONG, 10)
    for repeat in range(repeats):
        await timed(lm, QUESTION, 1)  # As in llama-bench, writing is timed without its prompt.
        seconds, written = await timed(lm, QUESTION, WRITTEN)
        read = READ / (await timed(lm, next(prompts), 1))[0]
        output = await asyncio.to_thread(subprocess.check_output, llama_bench)
        reading, writing = (run["avg_ts"] for run in json.loads(output))

        first, second = (f"What is the capital of {c}?" for c in COUNTRIES[2 * repeat :][:2])
        alone, _ = await timed(lm, first, 8)
        long = asyncio.create_task(timed(lm, next(long_prompts), 1))
        await asyncio.sleep(1)
        behind, _ = await timed(lm, second, 8)
        long.cancel()
        for name, pair in {
            "Writing, tokens/s: lovec, llama.cpp": (written / seconds, writing),
            "Reading, tokens/s: lovec, llama.cpp": (read, reading),
            "A short request, s: behind a long one, alone": (behind, alone),
        }.items():
            pairs.setdefault(name, []).append(pair)
    for name, found in pairs.items():
        medians = ", ".join(f"{median(side):.1f}" for side in zip(*found, strict=True))
        print(f"{name}: {medians}. Ratios:", *(f"{a / b:.2f}" for a, b in found))


@exit_on_error()
def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--llama-bench", metavar="PROGRAM", required=True)
    parser.add_argument("--gguf", type=Path, help="default: random weights of the same shape")
    parser.add_argument("--model", default="lovec-3b")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--repeats", type=int, choices=range(1, 6), default=3)
    args = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as folder:
        if (file := args.gguf) is None:
            write_gguf(args.model, file := Path(folder, "random.gguf"))
        start = time.perf_counter()
        lm = ConfidenceLM.from_pretrained(args.model, backend="4bit", threads=args.threads)
        lm.generate(QUESTION, max_new_tokens=1)
        print(f"From loading to a first scored token: {time.perf_counter() - start:.1f} s")
        flags = ["-m", file, "-t", args.threads, "-p", READ, "-n", WRITTEN, "-r", 1, "-o", "json"]
        asyncio.run(compare(lm, [args.llama_bench, *map(str, flags), "--no-warmup"], args.repeats))
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1:])
