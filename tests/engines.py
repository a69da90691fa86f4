"""Real engines: those of the contract suite, each with the bundled adapter, and Ollama."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress

from lovec import BUNDLED_ADAPTER, ConfidenceLM, Settings

BASE = Settings.load(BUNDLED_ADAPTER).base_model
DTYPE = "auto" if shutil.which("nvidia-smi") else "float32"  # Most CPUs are slow at bfloat16.
WINDOW = 1024
OLLAMA_WINDOW = 512


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, log, health="health", env=None):
    """Run a server on a loopback port, and give its URL once it is healthy."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=env, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 900
        while not healthy(f"http://127.0.0.1:{port}/{health}"):
            assert process.poll() is None, log.read_text()[-3000:]
            assert time.monotonic() < deadline, "The server did not start."
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def healthy(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def start(engine, folder):
    """Give (the model, its server's URL or None)."""
    if engine == "vllm":
        options = {"dtype": DTYPE, "max_model_len": WINDOW, "enforce_eager": True}
        with closing(ConfidenceLM.from_pretrained("lovec-360m", backend="vllm", **options)) as lm:
            yield lm, None
        return
    if engine == "vllm-server":
        command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", BASE]
        command += ["--enable-lora", "--lora-modules", f"lovec={BUNDLED_ADAPTER}"]
        command += ["--dtype", DTYPE, "--max-model-len", WINDOW, "--enforce-eager"]
    else:
        from tests.gguf_export import export

        assert engine == "llama.cpp", f"Unknown engine: {engine}"
        command = ["llama-server", "--model", export(folder / "lovec.gguf"), "--alias", "lovec"]
        command += ["--ctx-size", 4 * WINDOW, "--parallel", 4]
    command += ["--host", "127.0.0.1", "--port", port := free_port()]
    with (
        serving(command, port, folder / "server.log") as url,
        closing(
            ConfidenceLM.from_server(url, "lovec", settings=BUNDLED_ADAPTER, timeout=600)
        ) as lm,
    ):
        yield lm, url


@contextmanager
def ollama(name, folder):
    """Give the URL of an Ollama that has one plain model, and keeps all its files in `folder`."""
    from tests.gguf_export import export

    port = free_port()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(OLLAMA_WINDOW),
    }
    weights = export(folder / "plain.gguf", "HuggingFaceTB/SmolLM2-135M-Instruct", adapter=None)
    (folder / "Modelfile").write_text(f"FROM {weights}\nPARAMETER num_thread 1\n")
    with serving(["ollama", "serve"], port, folder / "server.log", "api/version", env) as url:
        subprocess.run(["ollama", "create", name], cwd=folder, env=env, check=True)
        yield url
