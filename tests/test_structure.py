"""Rules of the design that an import contract cannot state."""

import ast
import graphlib
from pathlib import Path

import pytest

import bayeshsmm as bh

PACKAGE = Path(bh.__file__).parent
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}
FAMILIES = {*bh.emission.__all__, *bh.sojourn.__all__} - {"Emission", "Sojourn"}
#: The files that may use each library's internals.
INTERNALS = {
    "numba.core": ("engine/jit.py", "engine/references.py"),
    "pandas._libs": "data/internals.py",
    "pytensor.link.numba.dispatch.basic": "bayes/graph/internals.py",
    "nutpie.compiled_pyfunc": "bayes/sampling/nuts.py",
    "formulaic.parser": "data/parsing.py",
}


def nodes(kind):
    return [(f, n) for f, tree in TREES.items() for n in ast.walk(tree) if isinstance(n, kind)]


def test_no_module_imports_itself_by_any_route():
    graph = {file: set() for file in TREES}
    for file, node in nodes(ast.ImportFrom):
        stem = node.module.replace(".", "/").removeprefix("bayeshsmm").lstrip("/")
        for name in node.names if node.module.startswith("bayeshsmm") else []:
            inner = f"{stem}/{name.name}".lstrip("/")
            choices = f"{inner}.py", f"{inner}/__init__.py", f"{stem}.py", f"{stem}/__init__.py"
            graph[file].add(next(choice for choice in choices if choice in TREES))
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


def test_nothing_outside_families_asks_for_a_family_or_parses_a_name():
    for file, call in nodes(ast.Call):
        function, arguments = ast.unparse(call.func), " ".join(map(ast.unparse, call.args))
        if file.startswith(("families/", "data/")):  # the second knows no parameter
            continue
        if function in ("isinstance", "issubclass"):
            kinds = {
                n.attr if hasattr(n, "attr") else getattr(n, "id", "")
                for n in ast.walk(call.args[1])
            }
            assert "pm." in arguments or "pd." in arguments or not kinds & FAMILIES, (
                file,
                arguments,
            )
        if function.endswith((".startswith", ".endswith", ".split", ".partition")):
            assert not any(x in arguments for x in ("emission", "sojourn", "coef", "'_'")), file


def test_each_librarys_internals_are_used_in_one_file():
    for file, node in nodes(ast.ImportFrom):
        homes = [home for module, home in INTERNALS.items() if node.module.startswith(module)]
        assert all(file in each for each in homes), (file, node.module)
        if any(name.name.startswith("_") for name in node.names) and "bayeshsmm" not in node.module:
            assert file.endswith("internals.py"), (file, node.module)


@pytest.mark.parametrize("kind", [bh.HSMM, bh.HMM, bh.SemiMarkovChain, bh.MarkovChain])
def test_a_models_public_methods_are_documented(kind):
    methods = [getattr(kind, name) for name in dir(kind) if not name.startswith("_")]
    assert [each for each in methods if callable(each) and not each.__doc__] == []
