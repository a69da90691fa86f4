"""The built wheel, used outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    assert wheel.stat().st_size < 20_000_000
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def run(code, site):
    check = f"import lovec; assert lovec.__file__.startswith({str(site)!r})\n"
    result = subprocess.run(
        [sys.executable, "-c", check + code],
        cwd=site.parent,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_wheel_has_its_weights_data_and_types(site):
    def files(folder, pattern):
        return {file.relative_to(folder) for file in folder.rglob(pattern)}

    assert files(site / "lovec", "*.safetensors") > files(ROOT / "lovec", "*.safetensors")
    assert files(site / "lovec/_bundled/data", "*.*") == files(ROOT / "data", "*.*")
    assert len(list(site.glob("*/py.typed"))) == 3


@pytest.mark.lovec_3b
def test_the_readmes_program_tells_true_from_false(site):
    program = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    scored = [line.split(" ", 1) for line in run(program, site) if re.match(r"[01]\.\d\d ", line)]
    *written, true, false, supported, unsupported = [(float(c), text) for c, text in scored]
    assert written[-1][1].endswith(".")
    assert min(true[0], supported[0]) >= 0.7
    assert max(false[0], unsupported[0]) <= 0.5
