"""The shape of the package: its folders and the direction of its imports."""

import ast
import graphlib
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "sweeps", "results", "workers", "orchestrator"]
FILES = {
    ".".join(["tcsweep", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}


def imports(node, package):
    """Also those inside functions, and those for the type checker alone."""
    if isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source
    else:
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


GRAPH = {
    name: set(
        imports(ast.parse(path.read_bytes()), ".".join(["tcsweep", *path.relative_to(ROOT).parent.parts]))
    )
    & FILES.keys() - {name}
    for name, path in FILES.items()
}


def test_imports_point_one_way():
    def height(name):
        return LAYERS.index(name.split(".")[1])

    assert [(name, used) for name in GRAPH for used in GRAPH[name] if height(used) > height(name)] == []


def test_no_cycle_hides_in_a_function():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(FILES)


def test_results_compile_nothing():
    used = {used for name in GRAPH if name.startswith("tcsweep.results") for used in GRAPH[name]}
    assert not [name for name in used if re.search("toolchain|analysis", name)]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_has_few_loose_modules(layer):
    assert len(list((ROOT / layer).glob("[!_]*.py"))) <= 10


def test_each_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + [
        one for name in extras.keys() - {"test", "lint"} for one in extras[name]
    ]
    declared = {canonicalize_name(Requirement(one).name) for one in wanted}
    homes = packages_distributions()
    for path in FILES.values():
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            for module in {name.partition(".")[0] for name in names} - sys.stdlib_module_names:
                assert declared & set(map(canonicalize_name, homes.get(module, [module]))), (path, module)
