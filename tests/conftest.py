import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

import jpgm

jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("Agg")
settings.register_profile("jpgm", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("jpgm")


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the published data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def networks_folder(data_folder):
    return data_folder / "networks"


@pytest.fixture(scope="session")
def published(networks_folder):
    return lambda name: jpgm.load(networks_folder / f"{name}.bif.gz")


@pytest.fixture
def sprinkler():
    return jpgm.example("sprinkler")


@pytest.fixture
def boxes():
    return jpgm.example("boxes")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def compilations():
    """A list that grows by one each time XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if "backend_compile" in event:
            seen.append(seconds)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
