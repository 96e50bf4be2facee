"""Imports point one way, and every public name can be found."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from toys import python

import mlsurrogate as ms

ROOT = Path(ms.__file__).parent
# A part imports only from earlier lines. Those on one line do not import each other.
LAYERS = [
    ["core"],
    ["data"],
    ["training"],
    ["graph"],
    ["model"],
    ["search", "storage"],
    ["protocol", "progress"],
    ["estimators"],
    ["inspection"],
    ["export", "analysis", "plots", "sweeps", "bezier"],
    ["loading"],
    ["exploration"],
    ["cli"],
    ["__init__"],
    ["__main__", "example"],
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
FILES = sorted(file.relative_to(ROOT) for file in ROOT.rglob("*.py"))


def imported(file, nodes):
    """The full names that these statements of a file import."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join([ROOT.name, *file.parts[:-1]]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def tree(file):
    return ast.parse((ROOT / file).read_text(encoding="utf-8"))


@pytest.mark.parametrize("file", FILES, ids=str)
def test_a_module_imports_only_earlier_layers_and_the_three_dependencies(file):
    own = file.parts[0].removesuffix(".py")
    paths = [[*name.split("."), "__init__"] for name in imported(file, ast.walk(tree(file)))]
    paths = [path for path in paths if path[1] != "__version__"]  # a plain string, which loads no layer
    used = {path[1] if path[1] in RANK else "__init__" for path in paths if path[0] == ROOT.name}
    assert [part for part in used - {own} if RANK[part] >= RANK[own]] == []
    outside = {name.split(".")[0] for name in imported(file, tree(file).body)} - set(sys.stdlib_module_names)
    assert outside <= {ROOT.name, "numpy", "tomli", "tomli_w", *(["matplotlib"] if own == "plots" else [])}


def test_the_core_loads_alone_and_a_build_loads_no_extra():
    code = """
        import mlsurrogate
        assert not [name for name in sys.modules if name.startswith(("numpy", "mlsurrogate."))]
        import mlsurrogate.core
        assert all(name.startswith("mlsurrogate.core") for name in sys.modules if name.startswith("mlsurrogate."))
        import toys
        mlsurrogate.load(toys.HERE / "data" / "format-1" / "regressor").predict(toys.NEW)
        assert "mlsurrogate.search" not in sys.modules
        toys.small().fit(toys.X, toys.Y).predict(toys.NEW)
        assert not {"sklearn", "scipy", "pandas", "matplotlib", "onnx", "multiprocessing"} & set(sys.modules)
    """
    result = python(code)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ms.__all__)
def test_a_public_name_exists_has_help_and_is_seen_by_editors(name):
    assert getattr(ms, name).__doc__
    assert name in {node.asname for node in ast.walk(tree("__init__.py")) if isinstance(node, ast.alias)}
