"""The options of `jpgm tagger`. Nothing here imports JAX."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from jpgm.cli.common import EncodingOption, Encodings, ModelOutput, Output, check_output
from jpgm.core.errors import JpgmError

app = Typer(help="Label sequences with a CRF, on CoNLL column files or CoNLL-U.", rich_markup_mode=None)

Pairs = Literal["seen", "all"]
Scheme = Literal["BIO", "BMES"]
Model = Annotated[Path, Argument(metavar="MODEL", help="A tagger's .safetensors file.")]
Data = Annotated[Path, Argument(metavar="FILE", help="One token a line, plain or gzipped.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="Where the labels are: a number from 0, or a CoNLL-U field.")
]


@app.command()
def train(
    file: Data,
    template: Annotated[str, Option(help="A CRF++ template file, or: chunking, segmentation.")],
    output: ModelOutput,
    label: Label = None,
    segment: Annotated[
        bool, Option("--segment", help="Learn to cut the words' characters into words.")
    ] = False,
    l1: Annotated[float, Option(min=0, help="The L1 penalty, CRFsuite's c1.")] = 0.0,
    l2: Annotated[float, Option(min=0, help="The L2 penalty, CRFsuite's c2.")] = 1.0,
    min_count: Annotated[int, Option(min=1, help="Drop attributes that are rarer than this.")] = 1,
    pairs: Annotated[
        Pairs, Option(case_sensitive=False, help="Which attribute-label pairs get weights.")
    ] = "seen",
    forbidden: Annotated[Scheme | None, Option(case_sensitive=False, help="Never break these rules.")] = None,
    held_out: Annotated[Path | None, Option(help="Stop early on this labelled file.")] = None,
    max_iterations: Annotated[int, Option(min=1, help="Stop after this many at the latest.")] = 1000,
    encoding: EncodingOption = None,
) -> None:
    """Learn a tagger from a labelled file."""
    if segment and label:
        raise JpgmError("--segment makes its own labels, so it takes no --label.")
    check_output(output, file, Path(template), held_out, is_model=True)
    from jpgm.cli import tagging

    options = {"l1": l1, "l2": l2, "min_count": min_count, "pairs": pairs, "max_iterations": max_iterations}
    encodings = Encodings(encoding, file, template, held_out)
    tagging.train(file, template, output, label, segment, held_out, encodings, forbidden=forbidden, **options)


@app.command()
def tag(
    model: Model, file: Data, output: Output = None, label: Label = None, encoding: EncodingOption = None
) -> None:
    """Print the file with its predicted labels."""
    check_output(output, model, file)
    from jpgm.cli import tagging

    tagging.tag(model, file, Encodings(encoding, file)[file], output, label)


@app.command()
def evaluate(model: Model, file: Data, label: Label = None, encoding: EncodingOption = None) -> None:
    """Print the accuracy, and the chunks' precision, recall and F1."""
    from jpgm.cli import tagging

    tagging.evaluate(model, file, Encodings(encoding, file)[file], label)
