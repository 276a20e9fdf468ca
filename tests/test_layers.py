import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    {"cli"},
    {"io", "plot"},
    {"bridges"},
    {"networks", "sequences", "classifiers", "mixtures", "topics"},
    {"chain", "factor_graph", "emissions", "learning", "mcmc", "features"},
    {"runtime"},
    {"data"},
    {"core"},
]
DEPTH = {package: depth for depth, layer in enumerate(LAYERS) for package in layer}


def forbidden_imports(package, source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [
                f"{'jpgm.relative' if node.level else node.module}.{alias.name}" for alias in node.names
            ]
    targets = {name: (*name.split("."), "")[1] for name in found if name.split(".")[0] == "jpgm"}
    return [
        name
        for name, target in targets.items()
        if target != package and DEPTH.get(target, -1) <= DEPTH[package]
    ]


def test_imports_point_down():
    files = list(ROOT.glob("jpgm/*/**/*.py"))
    assert files
    for file in files:
        package = file.relative_to(ROOT).parts[1]
        assert forbidden_imports(package, file.read_text()) == [], file


def test_upward_and_sideways_imports_are_caught():
    source = "import jpgm\nfrom jpgm import mcmc\nfrom jpgm.io.files import x\nimport jpgm.core.wide"
    assert forbidden_imports("factor_graph", source) == ["jpgm", "jpgm.mcmc", "jpgm.io.files.x"]


def test_only_public_jax_names_are_used():
    assert [file for file in ROOT.glob("jpgm/**/*.py") if re.search(r"jax\._", file.read_text())] == []
