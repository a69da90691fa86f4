"""Check that each pair of lovec's extras can be installed together, without installing any."""

import subprocess
import sys
import tomllib
from itertools import combinations
from pathlib import Path

PROJECT = Path(__file__).parent.parent / "pyproject.toml"


def conflict(extras: tuple[str, ...], platform: str = "x86_64-manylinux_2_35") -> str | None:
    """The resolver's reason why these extras don't go together on Linux, if they don't."""
    command = [sys.executable, "-m", "uv", "pip", "compile", str(PROJECT), "--quiet"]
    command += ["--system-certs", "--python-platform", platform]
    command += [f"--extra={extra}" for extra in extras]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr if result.returncode else None


def main() -> None:
    extras = tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"]
    pairs = list(combinations(sorted(set(extras) - {"dev", "server"}), 2))
    conflicts = {pair: reason for pair in pairs if (reason := conflict(pair))}
    for pair, reason in conflicts.items():
        print(f"{' with '.join(pair)}:\n{reason}")
    print(f"{len(pairs) - len(conflicts)} of {len(pairs)} pairs resolve.")
    on_arm = conflict((), "aarch64-manylinux_2_28")
    print(on_arm or "Without extras, it also resolves on ARM with glibc 2.28.")
    sys.exit(bool(conflicts or on_arm))


if __name__ == "__main__":
    main()
