"""The command that writes a network in another format."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jpgm.cli.outputs import EncodingOption, Encodings, check_output, print_warning


def convert(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A .bif, .xml, .net, .xdsl, .uai or .safetensors file, or an example."
        ),
    ],
    target: Annotated[
        Path, typer.Argument(metavar="TARGET", help="A .bif, .xml, .uai or .safetensors file.")
    ],
    encoding: EncodingOption = None,
) -> None:
    """Write a network in another format, chosen by the extension."""
    original, target = Path(source).expanduser(), target.expanduser()
    check_output(target, original)
    from jpgm.cli.arguments import open_network
    from jpgm.io.models import format_suffix, load

    format_suffix(target)
    own = Encodings(encoding, source)[source]
    save_network(load(source, encoding=own) if original.suffix else open_network(source, own), target)


def save_network(net: Any, target: Path) -> None:
    from jpgm.io.models import format_suffix, save

    save(net, target)
    if format_suffix(target) == ".uai" and not all(
        map(_are_numbers, (net.variables, *net.structure.variables.states.values()))
    ):
        print_warning(f"UAI holds no names; {target} numbers variables and states from 0, in order.")


def _are_numbers(names: tuple[str, ...]) -> bool:
    return all(name == str(position) for position, name in enumerate(names))
