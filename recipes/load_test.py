"""Start `lovec serve` on loopback, and load it with clients. Other flags go to the server."""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter

import openai
import psutil

COUNTRIES = ["France", "Japan", "Kenya", "Peru", "Norway", "Egypt", "Canada", "Nepal"]
CAPITALS = ["Paris", "Tokyo", "Nairobi", "Lima", "Oslo", "Cairo", "Ottawa", "Kathmandu"]


async def ask(client: openai.AsyncOpenAI, number: int, tokens: int) -> str:
    """How one request ended. Every other one is streamed."""
    country, capital = COUNTRIES[number // 2 % 8], CAPITALS[number // 2 % 8]
    request = {
        "model": "any",
        "messages": [{"role": "user", "content": f"What is the capital of {country}?"}],
        "max_tokens": tokens,
    }
    try:
        if number % 2:
            chunks = await client.chat.completions.create(**request, stream=True)  # type: ignore[call-overload]
            statements = [s async for chunk in chunks for s in chunk.choices[0].delta.statements]
        else:
            reply = await client.chat.completions.create(**request)  # type: ignore[call-overload]
            statements = reply.choices[0].message.statements
    except openai.APIError as error:
        return type(error).__name__
    is_its_own = any(capital in statement["text"] for statement in statements)
    return "scored, with its own answer" if is_its_own else "another answer"


async def load(url: str, server: psutil.Process, args: argparse.Namespace) -> None:
    outcomes: Counter[str] = Counter()
    waits: list[float] = []
    checks: list[float] = []

    async def keep_asking(first: int) -> None:
        for number in range(first, args.clients * args.requests, args.clients):
            start = time.perf_counter()
            outcomes.update([await ask(client, number, args.max_tokens)])
            waits.append(time.perf_counter() - start)

    async def keep_checking() -> None:
        while True:
            start = time.perf_counter()
            await client.get(url.removesuffix("/v1") + "/health", cast_to=object)
            checks.append(time.perf_counter() - start)
            await asyncio.sleep(1)

    async with (
        asyncio.timeout(args.seconds),
        openai.AsyncOpenAI(base_url=url, api_key=args.key, max_retries=0) as client,
    ):
        await ask(client, 0, args.max_tokens)
        start, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
        checking = asyncio.create_task(keep_checking())
        await asyncio.gather(*map(keep_asking, range(args.clients)))
        checking.cancel()
    seconds, cpu = time.perf_counter() - start, sum(server.cpu_times()[:2]) - cpu
    print(f"{len(waits)} requests from {args.clients} clients: {dict(outcomes)}")
    print(f"{seconds:.1f} s, and {cpu:.1f} s of the server's CPU time")
    print(f"An answer: median {statistics.median(waits):.1f} s, longest {max(waits):.1f} s")
    print(f"A health check: median {statistics.median(checks):.3f} s, longest {max(checks):.3f} s")
    print(f"The server's memory: {server.memory_info().rss / 1e9:.1f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=2, help="of each client, one at a time")
    parser.add_argument("--max-tokens", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=600, help="the most that it may take")
    args, flags = parser.parse_known_args()
    args.key = os.urandom(16).hex()
    command = [sys.executable, "-m", "lovec", "serve", *flags, "--host", "127.0.0.1", "--port", "0"]
    environment = {**os.environ, "LOVEC_API_KEY": args.key}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        assert server.stderr is not None
        try:
            for line in server.stderr:
                if ready := re.search(r"serving at (\S+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                raise SystemExit("The server did not start.")
            log = threading.Thread(target=sys.stderr.writelines, args=(server.stderr,))
            log.start()
            asyncio.run(load(ready[1], psutil.Process(server.pid), args))
        except TimeoutError:
            raise SystemExit(f"Not done in {args.seconds} seconds.") from None
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
