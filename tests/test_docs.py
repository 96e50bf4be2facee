"""The README and the docs: their examples run, their links lead somewhere, and the API page is whole."""

import importlib
import re
from urllib.parse import unquote, urlsplit

import pytest
from toys import HERE, python

import mlsurrogate as ms

PAGES = [HERE.parent / "README.md", *sorted((HERE.parent / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for language, code in FENCED.findall(page.read_text(encoding="utf-8")) if language == "python"]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "page.py").write_text("\n".join(examples(page)), encoding="utf-8")
    (tmp_path / "empty").mkdir()
    result = python("import runpy; runpy.run_path('../page.py', run_name='__main__')", cwd=tmp_path / "empty")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))):
        target = page.parent / unquote(link.path) if link.path else page
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in anchors(target))):
            broken.append(link.geturl())
    assert broken == []


def test_the_readme_links_every_page():
    readme, *manual = PAGES
    assert [page.name for page in manual if f"](docs/{page.name}" not in prose(readme)] == []


def test_the_architecture_names_only_files_that_exist():
    package = HERE.parent / "mlsurrogate"
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", prose(HERE.parent / "docs" / "architecture.md"))
    assert paths
    assert [path for path in paths if not (package / path).exists() and not (HERE.parent / path).exists()] == []


def test_the_api_page_has_every_public_name_and_no_other():
    modules = ["analysis", "bezier", "core", "export", "plots", "training"]
    public = {*ms.__all__, *(name for m in modules for name in importlib.import_module(f"mlsurrogate.{m}").__all__)}
    public |= {name for kind in (ms.Regressor, ms.Classifier) for name in dir(kind) if not name.startswith("_")}
    public = (public - set(modules)) | {"model_", "settings_"}
    text, name = prose(HERE.parent / "docs" / "api.md"), r"`(?:\w+\.)?(\w+)[(`]"
    assert public - set(re.findall(name, text)) == set()
    assert set(re.findall(name, " ".join(re.findall(r"(?m)^\|([^|]*)", text)))) - public == set()
