"""The ready-made models."""

import json
from importlib import resources
from typing import Any

from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.emissions.categorical import Categorical
from jpgm.io.networks.bif import read_bif
from jpgm.models.hmm.arc_hmm import ArcHMM
from jpgm.models.hmm.hmm import HMM


def example(name: str) -> Any:
    """Open the `BayesNet` "sprinkler" or "burglar", the `HMM` "boxes", or the `ArcHMM` "soft-drinks".

    "chunking" and "segmentation" give the text of a template for a `Tagger`.
    """
    networks, templates = example_names(".bif"), example_names(".template")
    names = sorted(networks + templates + example_names(".json"))
    if name not in names:
        raise JpgmError(
            f"there is no example {name!r}{suggestion(name, names)} The examples are {listing(names)}."
        )
    folder = resources.files("jpgm.examples")
    if name in networks:
        return read_bif((folder / f"{name}.bif").read_text("utf-8"), name)
    if name in templates:
        return (folder / f"{name}.template").read_text("utf-8")
    parts = json.loads((folder / f"{name}.json").read_text("utf-8"))
    chain = parts["initial"], parts["transition"]
    if parts["model"] == "ArcHMM":
        return ArcHMM(*chain, parts["probs"], parts["states"], parts["symbols"])
    return HMM(*chain, Categorical(parts["probs"], parts["symbols"]), parts["states"])


def example_names(suffix: str) -> list[str]:
    files = resources.files("jpgm.examples").iterdir()
    return sorted(file.name.removesuffix(suffix) for file in files if file.name.endswith(suffix))
