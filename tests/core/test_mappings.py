import subprocess
import sys

import jax
import numpy as np
import pytest

from jpgm.core.mappings import Watch, count_mappings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")

CROWDED_SWEEP = """
import mmap, resource, sys
from pathlib import Path
import jax, numpy as np
from jpgm import KMeans
from jpgm.core.mappings import count_mappings

def query(size):
    centres = np.eye(size)
    assert KMeans(centres).mode(centres).tolist() == list(range(size))

def take_all_but(room):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    return [mmap.mmap(-1, 1) for _ in range(limit - count_mappings() - room)]

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.argv[1] == "unwatched":
    jax.monitoring.clear_event_listeners()
jax.devices()
taken = take_all_but(2000)
query(2)
query(3)
before = count_mappings()
query(4)
taken += take_all_but(10 * (count_mappings() - before))
for size in range(5, 25):
    query(size)
"""


def test_a_sweep_that_would_use_up_the_mappings_finishes():
    def run(mode):
        return subprocess.run([sys.executable, "-c", CROWDED_SWEEP, mode], capture_output=True, text=True)

    assert run("unwatched").returncode != 0
    watched = run("watched")
    assert watched.returncode == 0, watched.stderr


@pytest.mark.parametrize(("room", "expected"), [(10**6, 1), (100, 2)])
def test_programs_are_freed_only_near_the_limit_and_only_while_that_helps(compilations, room, expected):
    watch, double = Watch(count_mappings() + room), jax.jit(lambda x: 2 * x)
    for _ in range(4):
        double(np.ones(3))
        watch("backend_compile_duration", 1000.0)
    assert len(compilations) == expected
