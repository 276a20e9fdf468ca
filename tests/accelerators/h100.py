"""XLA's GPU compiler, aimed at an H100 that is not there. Nothing runs, so nothing is timed.

It needs JAX's CUDA plugin on the path, and JAX_PLATFORMS=cpu; `.ci/h100` sees to both.
"""

import functools
import importlib.util
import re
import warnings
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

from tests.accelerators.programs import Program

HAS_COMPILER = importlib.util.find_spec("jax_cuda12_plugin") is not None

_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "cuda_compute_capability": "{major: 9}",
}
_KERNELS = {"fusion", "custom-call", "copy", "sort"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (?P<type>.*?) (?P<operation>[a-z][a-z-]*)\((?P<rest>.*)")


class Loop(NamedTuple):
    """`trips` is None where the host must read the loop's condition after every turn."""

    source: str
    trips: int | None
    launches_per_turn: int
    depth: int


class Compiled:
    """What a program becomes on the card.

    `launches` counts kernels along the costliest branches, with one turn for a loop of unknown length.
    `float_atomics` names the scatters that add floats in whatever order the threads arrive.
    """

    def __init__(self, program: Program, **options):
        traced = program.jitted().trace(*program.arguments(sharding=_on_card()))
        toolkit = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations[0]
        options |= {"xla_gpu_cuda_data_dir": toolkit, "xla_gpu_disable_gpuasm_optimizations": True}
        with warnings.catch_warnings():
            # Without a card, JAX cannot load a program back from a developer's cache, and compiles it again.
            warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
            compiled = traced.lower(lowering_platforms=("cuda",)).compile(dict(program.options) | options)
        memory = compiled.memory_analysis()
        self.name, self.text = program.name, compiled.as_text()
        self.working_bytes = memory.temp_size_in_bytes
        self.bytes = self.working_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
        self._computations = {
            name: [found for line in body.splitlines() if (found := _INSTRUCTION.match(line))]
            for name, body in re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", self.text, re.M | re.S)
        }
        self.loops: list[Loop] = []
        self.launches = self._count_launches(re.search(r"^ENTRY %(\S+)", self.text, re.M)[1], 0)
        self.float_atomics = [
            _source(line) for lines in self._computations.values() for line in lines if self._races(line)
        ]

    def __repr__(self):
        lines = [f"{self.name}: {self.bytes / 2**20:,.0f} MiB, {self.launches:,} launches"]
        lines += [f"  {loop}" for loop in self.loops]
        return "\n".join(lines + [f"  float atomics in {source}" for source in self.float_atomics])

    def _count_launches(self, computation: str, depth: int) -> int:
        total = 0
        for line in self._computations[computation]:
            operation, rest = line["operation"], line["rest"]
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                turn = self._count_launches(re.search(r"body=%([\w.-]+)", rest)[1], depth + 1)
                self.loops.append(Loop(_source(line), known and int(known[1]), turn, depth))
                total += turn * (int(known[1]) if known else 1)
            elif operation in ("conditional", "call"):
                called = re.findall(r"%([\w.-]+)", rest.partition("), ")[2])
                total += max(self._count_launches(own, depth) for own in called if own in self._computations)
            else:
                total += operation in _KERNELS
        return total

    def _races(self, line: re.Match) -> bool:
        if line["operation"] != "scatter" or "unique_indices=true" in line["rest"]:
            return False
        combiner = self._computations[re.search(r"to_apply=%([\w.-]+)", line["rest"])[1]]
        return any(
            own["operation"] in ("add", "subtract", "multiply") and own["type"][0] == "f" for own in combiner
        )


@functools.cache
def _on_card() -> jax.NamedSharding:
    # The first look at the devices registers the plugin.
    jax.devices()
    device = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        f'gpu_device_info {{{device}}} platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version {major: 12 minor: 9} dnn_version_info {major: 9 minor: 7}"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(np.array(topology.devices), "card"), jax.P())


def _source(line: re.Match) -> str:
    found = re.search(r'op_name="(.*?)"', line["rest"])
    return found[1] if found else "the compiler's own"
