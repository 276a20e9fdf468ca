import os
import subprocess
import sys
from pathlib import Path

import pytest

import jpgm

BIF = "variable 天气 { type discrete [2] { 晴, 雨 }; } probability (天气) { table 0.5, 0.5; }"


@pytest.fixture
def files(run):
    texts = {"n.bif": BIF, "cases.csv": "天气\n雨\n", "both.csv": "天气,b\n雨,1\n", "arcs.txt": "天气 -> b"}
    for name, text in texts.items():
        Path(name).write_bytes(text.encode("gbk"))
    Path("utf8.bif").write_bytes(BIF.encode())


@pytest.mark.parametrize(
    "command",
    [
        "info n.bif",
        "query n.bif",
        "query utf8.bif --evidence cases.csv",
        "query n.bif --evidence cases.csv --encoding ./n.bif=gbk",
        "convert n.bif out.bif",
        "learn utf8.bif cases.csv -o out.bif",
        "learn arcs.txt both.csv -o out.bif",
    ],
)
def test_commands_ask_for_the_encoding_and_take_it(run, files, command):
    assert "on the command line with --encoding" in run(*command.split()).err
    outcome = run(*command.split(), "--encoding", "gbk")
    assert outcome.status == 0
    assert "天气" in (jpgm.load("out.bif").variables if "out.bif" in command else outcome.out)


def test_an_encoding_for_a_file_that_is_not_read_is_an_error(run, files):
    assert "reads no file 'm.bif'" in run("info", "n.bif", "--encoding", "m.bif=gbk").err
    assert "is given two" in run("info", "n.bif", "--encoding", "gbk", "--encoding", "big5").err


@pytest.mark.parametrize(
    "command",
    [
        *(f"query sprinkler -o out.{suffix}" for suffix in ("csv", "csv.gz", "parquet")),
        *(f"convert sprinkler out.{suffix}" for suffix in ("bif", "safetensors")),
    ],
)
def test_a_write_that_finds_no_room_is_one_line_and_leaves_nothing(run, monkeypatch, command):
    if not Path("/dev/full").exists():
        pytest.skip("it needs /dev/full")
    real = Path.open

    def open_on_a_full_disk(path, *arguments, **options):
        if path.suffix != ".part":
            return real(path, *arguments, **options)
        path.touch()
        return real(Path("/dev/full"), "wb")

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    status, _, err = run(*command.split())
    assert (status, os.listdir()) == (1, [])
    assert err == f"jpgm: error: {command.split()[-1]}: cannot write it: No space left on device.\n"


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_standard_output_on_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "jpgm", "info", "sprinkler"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "jpgm: error: cannot write the output: No space left on device.\n",
    )
