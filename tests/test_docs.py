"""Every example in the manual and in the docstrings runs, and every link leads somewhere."""

import doctest
import inspect
import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import polya
from tests.tables import reference_folder, small

plt = pytest.importorskip("matplotlib.pyplot")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_examples(page):
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    # A summary has blank lines, which the pages show as they are.
    for example, shown in zip(examples.examples, outputs(page), strict=True):
        example.want = shown
        example.exc_msg = example.exc_msg and shown.partition("\n")[2]
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples).failed == 0


def outputs(page):
    for block in blocks(page, "pycon"):
        yield from re.split(r"^>>> .*\n(?:\.\.\. .*\n)*", block, flags=re.MULTILINE)[1:]


def fits_of_each_layout():
    for code in blocks(ROOT / "docs/counts.md", "python"):
        scope = {"pd": pd}
        exec(code, scope)
        yield scope["fit"]


@pytest.mark.parametrize("plain", [True, False])
def test_layouts(plain):
    table = small().set_axis(list("uvwxyz"))
    biom = table.T.astype(float).assign(taxonomy="k__Plantae; p__Other").rename_axis("#OTU ID")
    biom = biom.drop(columns="taxonomy") if plain else biom
    Path("table.biom.tsv").write_text("# Constructed from biom file\n" + biom.to_csv(sep="\t", lineterminator="\n"))
    cutoffs = [table.assign(label="0.03", numOtus=3)]
    if not plain:
        # mothur gives each cutoff its own number of OTUs, so lines differ in length.
        cutoffs = [table.assign(extra=1, label="unique", numOtus=4), *cutoffs, table.assign(label="0.05", numOtus=3)]
    lines = [rows.set_index(["label", rows.index.rename("Group"), "numOtus"]) for rows in cutoffs]
    text = "".join(rows.to_csv(sep="\t", header=not k, lineterminator="\n") for k, rows in enumerate(lines))
    Path("final.shared").write_text(text)
    table.T.rename_axis("otu").to_excel("counts.xlsx", sheet_name="OTU matrix")
    assert [fit.loglik for fit in fits_of_each_layout()] == [pytest.approx(table.polya.fit().loglik)] * 3


def test_layouts_on_real_files():
    names = {
        "table.biom.tsv": "fruits_veggies.biom.tsv",
        "final.shared": "final.opti_mcc.shared",
        "counts.xlsx": "carbom.xlsx",
    }
    for name, real in names.items():
        Path(name).write_bytes((reference_folder() / "raw" / real).read_bytes())
    fits = list(fits_of_each_layout())
    assert [fit.status for fit in fits] == ["interior"] * 3
    assert (fits[0].nobs, len(fits[1].alpha), len(fits[2].alpha), fits[2].nobs) == (33, 2719, 287, 55)


def test_the_figures_scripts(monkeypatch):
    for script in (ROOT / "docs/examples").glob("*.py"):
        monkeypatch.setattr(sys, "argv", [script.name, "."])
        runpy.run_path(str(script))
    assert sorted(file.name for file in Path().iterdir()) == sorted(
        file.name for file in (ROOT / "docs/images").iterdir()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_front_page_leads_to_every_page():
    text = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"]({page.name}" not in text] == ["README.md"]


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in dir(polya) if f"`{name}" not in text] == []


PUBLIC = {name: getattr(polya, name) for name in dir(polya) if name not in ("datasets", "plot")}
PUBLIC |= {f"plot.{name}": getattr(polya.plot, name) for name in polya.plot.__all__}
PUBLIC |= {f"datasets.{name}": getattr(polya.datasets, name) for name in ("rodents", "saxony")}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for examples in doctest.DocTestFinder().find(PUBLIC[name], name, module=False, globs={}):
        runner.run(examples)
    assert (runner.failures, runner.tries > 0) == (0, True)


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_sections(name):
    value = PUBLIC[name]
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(value), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert "Examples" in sections
    if inspect.isfunction(value):
        assert "Returns" in sections
        described = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", sections.get("Parameters", ""), re.MULTILINE)))
        assert set(inspect.signature(value).parameters) <= set(described)
        assert "Any" not in str(inspect.signature(value))
    elif not issubclass(value, Exception):
        assert {"Parameters", "Attributes"} & set(sections)


def test_every_source_is_in_the_references():
    root = Path(polya.__file__).parent
    manual = Path(__file__).parent.parent / "docs"
    entries = (manual / "references.md").read_text(encoding="utf-8").split("\n- ")
    for file in [*root.rglob("*.py"), *manual.rglob("*.md")]:
        cited = re.findall(r"([A-Z][\w-]+)(?:'s| et al\.)?\s\(?((?:19|20)\d\d)[);]", file.read_text(encoding="utf-8"))
        for name, year in cited:
            assert any(name in entry and f"({year})" in entry for entry in entries), f"{name} {year} in {file.name}"
