import ast
import graphlib
import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import polya
from tests.tables import small

ROOT = Path(polya.__file__).parent
TESTS = [file for file in Path(__file__).parent.rglob("*.py") if file.parent.name != "benchmarks"]
CONSTANTS = {
    name
    for file in ROOT.rglob("*.py")
    for name in re.findall(r"\b[A-Z]*(?:_[A-Z]+)+\b", file.read_text(encoding="utf-8"))
} - {"OMP_NUM_THREADS", "PYTHON_CPU_COUNT"}
# Each layer may import those before it, and the shared modules.
LAYERS = "_storage _numerics _tallies _data _distributions _estimation _information _diagnostics _ranking".split()  # noqa: SIM905
LAYERS += [
    "plot",
    "_fit",
    "_trees",
    "_inference",
    "_comparison",
    "_regression",
    "_sites",
    "_mixture",
    "_choice",
    "_load",
]
SHARED = ["_aliases", "_blocks", "_errors", "_extras", "_report"]
# Array kernels stay free of pandas: in a layer, only these modules may import it.
WITH_PANDAS = {
    "_numerics": "",
    "_tallies": "",
    "_distributions": "checks dirichlet_multinomial labels",
    "_estimation": "arguments table_estimate",
    "_information": "cramer_rao efficiency fit_matrices intervals",
    "_diagnostics": "goodness_of_fit outliers",
    "_comparison": "compare comparison frames grouped_rows summary",
    "_trees": "distribution learn models naming nodes summary tree_fit",
    "_inference": "",
    "_regression": (
        "checks contrasts covariates design_terms estimates factors offsets regress regression state summary tables "
        "terms"
    ),
    "_sites": "features grouped_regression reference regress_by study summary",
    "_mixture": "clusters fit_mixture mixture summary tree_mixture",
}


def nodes(file):
    return ast.walk(ast.parse(file.read_text(encoding="utf-8")))


def imports(file):
    """Those inside functions, and those that only the type checker sees, count too."""
    for node in nodes(file):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def patched_constants(file):
    """A patch assigns to a module's constant, or spells its name or its path in a string."""
    for node in nodes(file):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in CONSTANTS:
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            path = re.fullmatch(r"(?:\w*\.)*(\w+)", node.value)
            if path and path[1] in CONSTANTS:
                yield node.value


@pytest.mark.parametrize("layer", LAYERS + SHARED)
def test_layers_import_only_from_those_before(layer):
    allowed = {layer, *SHARED, *(LAYERS[: LAYERS.index(layer)] if layer in LAYERS else [])}
    files = list((ROOT / layer).rglob("*.py")) or [ROOT / f"{layer}.py"]
    names = {name for file in files for name in imports(file)}
    assert {name.split(".")[1] for name in names if name.startswith("polya.")} <= allowed


def test_every_module_is_in_a_layer():
    found = {path.stem for path in ROOT.iterdir()} - {"__init__", "__pycache__", "_accessor", "datasets", "py"}
    assert found == {*LAYERS, *SHARED}


def test_there_is_no_import_circle():
    files = {".".join(file.relative_to(ROOT.parent).with_suffix("").parts): file for file in ROOT.rglob("*.py")}
    graph = {
        module: {part for name in imports(file) for part in (name, name.rpartition(".")[0]) if part in files}
        for module, file in files.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("layer", WITH_PANDAS)
def test_array_kernels_are_free_of_pandas(layer):
    files = (ROOT / layer).rglob("*.py")
    found = {file.stem for file in files if any(name.startswith("pandas") for name in imports(file))}
    assert found <= set(WITH_PANDAS[layer].split())


def test_no_folder_has_over_a_dozen_modules():
    sizes = Counter(file.parent for file in ROOT.rglob("*.py") if file.stem != "__init__")
    assert {folder.name: size for folder, size in sizes.items() if size > 12} == {}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for file in ROOT.rglob("*.py") for node in nodes(file) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_import_nothing_from_the_benchmarks():
    assert [file.name for file in TESTS if any("benchmarks" in name.split(".") for name in imports(file))] == []


def test_the_tests_patch_no_constant():
    assert [(file.name, name) for file in TESTS for name in patched_constants(file)] == []


def test_each_way_to_patch_a_constant_is_seen(tmp_path):
    file = tmp_path / "test_patches.py"
    file.write_text(
        "monkeypatch.setattr(scan, '_SPACING', 2)\n"
        "mock.patch('polya._blocks.MOST_WORKERS', 2)\n"
        "scan._LAST_THETA = 2\n"
        "for name in {'_data.sources._BLOCK_CELLS': 2}: ...\n"
        "monkeypatch.setattr(os, 'fsync', full)\n"
    )
    assert len(list(patched_constants(file))) == 4


def test_plots_read_no_private_attribute():
    read = [node.attr for node in nodes(ROOT / "plot.py") if isinstance(node, ast.Attribute)]
    assert [name for name in read if name.startswith("_")] == []


def test_the_package_works_without_docstrings():
    code = "import polya; print(polya.shrink([[1, 5], [4, 2]]).shape, polya.shrink.__doc__)"
    assert subprocess.check_output([sys.executable, "-OO", "-c", code], text=True, cwd=ROOT.parent) == "(2, 2) None\n"


def test_importing_and_fitting_load_nothing_optional():
    code = "import sys, polya; polya.datasets.rodents().polya.fit().std_error; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT.parent).split()
    assert not {"dask", "formulaic", "matplotlib", "polars", "tqdm", "scipy.stats", "scipy.optimize"} & set(loaded)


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
    of_tables = {
        name for name in functions if {"data", "counts"} & set(inspect.signature(getattr(polya, name)).parameters)
    }
    assert of_tables == {name for name in dir(small().polya) if not name.startswith("_")}


def test_the_type_checker_sees_every_public_name():
    stub = {name.rpartition(".")[2] for name in imports(ROOT / "__init__.pyi")}
    assert stub == set(dir(polya)) == set(polya.__all__)
    assert all(getattr(polya, name).__name__.endswith(name) for name in stub)


def test_datasets():
    assert polya.datasets.saxony()["families"].sum() == 6115
    assert polya.datasets.rodents().shape == (24, 9)
