import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import polya
from tests.tables import small

ROOT = Path(polya.__file__).parent
# Each layer may import those before it, and the shared modules.
LAYERS = "_numerics _tallies _data _distributions _estimation _information _diagnostics _ranking plot _fit".split()  # noqa: SIM905
LAYERS += ["_comparison", "_regression", "_mixture"]
SHARED = ["_aliases", "_errors", "_extras", "_report"]


def imports(file):
    """All but those that only the type checker sees."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if not isinstance(node, ast.If)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS + SHARED)
def test_layers_import_only_from_those_before(layer):
    allowed = {layer, *SHARED, *(LAYERS[: LAYERS.index(layer)] if layer in LAYERS else [])}
    files = list((ROOT / layer).glob("*.py")) or [ROOT / f"{layer}.py"]
    names = {name for file in files for name in imports(file)}
    assert {name.split(".")[1] for name in names if name.startswith("polya.")} <= allowed
    assert layer not in ("_numerics", "_tallies") or not any(name.startswith("pandas") for name in names)


def test_importing_and_fitting_load_nothing_optional():
    code = "import sys, polya; polya.datasets.rodents().polya.fit().std_error; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT.parent).split()
    assert not {"dask", "formulaic", "matplotlib", "tqdm", "scipy.stats", "scipy.optimize"} & set(loaded)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("formulaic", "formula", lambda table: table.polya.regress("~ 1", list(table))),
        ("matplotlib.pyplot", "plot", lambda table: table.polya.fit().plot(table)),
        ("tqdm.auto", "progress", lambda table: table.polya.fit_mixture(1, progress=True)),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"'{extra}' extra"):
        call(small())


def test_every_function_of_a_table_is_on_the_accessor():
    functions = {name for name in dir(polya) if inspect.isfunction(getattr(polya, name))}
    of_tables = {name for name in functions if "data" in inspect.signature(getattr(polya, name)).parameters}
    assert of_tables == {name for name in dir(small().polya) if not name.startswith("_")}


def test_the_type_checker_sees_every_public_name():
    assert all(
        f"import {name} as {name}\n" in (ROOT / "__init__.py").read_text(encoding="utf-8") for name in dir(polya)
    )


def test_datasets():
    assert polya.datasets.saxony()["families"].sum() == 6115
    assert polya.datasets.rodents().shape == (24, 9)
