import subprocess
import sys
import tomllib
from pathlib import Path

import jpgm

ROOT = Path(__file__).resolve().parents[1]


def test_public_names_resolve():
    assert {"HMM", "compare"} < set(jpgm.__all__)
    assert [module.__name__ for module in (jpgm.chain, jpgm.uai)] == ["jpgm.chain", "jpgm.uai"]
    assert all(getattr(jpgm, name).__name__ == name for name in jpgm.__all__)


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("jpgm/**/__init__.py")]
    assert sorted(listed) == sorted([*found, "jpgm.examples"])


def test_importing_changes_no_jax_setting():
    program = """
import jax
before = dict(jax.config.values)
from jpgm import *
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_help_does_not_import_jax():
    program = """
import sys
from jpgm.cli.app import main
assert main(["--help"]) == main(["query", "--help"]) == 0
assert "jax" not in sys.modules
"""
    assert "--evidence" in subprocess.check_output([sys.executable, "-c", program], text=True)
