"""Whatever the docs point to exists, and so does every page that something points to."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.released.surface import names

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCES = [
    "cli",
    "commval",
    "operator",
    "workloads",
    "charts",
    "examples",
    "lab",
    "monitoring",
    "scripts",
]
# add-a-workload.md has its reader write these.
TO_BE_WRITTEN = "ring_pass.py"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline(page):
    return [child for token in tokens(page) for child in token.children or []]


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    headings = (parsed[at + 1].content for at, t in enumerate(parsed) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in inline(page))
    for url in map(urlsplit, filter(None, found)):
        if not url.scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


@cache
def all_paths():
    folders = [path for path in ROOT.iterdir() if path.is_dir() and not path.name.startswith(".")]
    paths = [*folders, *(path for folder in folders for path in folder.rglob("*"))]
    return "".join(f"/{path.relative_to(ROOT)}\n" for path in paths)


def resolves(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


@each_page
def test_its_links_resolve(page):
    assert [link for link in links(page) if not resolves(*link)] == []


@each_page
def test_the_files_that_it_names_exist(page):
    spans = [token.content for token in inline(page) if token.type == "code_inline"]
    named = {span for span in spans if re.fullmatch(r"(\w[\w-]*/)+(\w[\w-]*\.\w+)?", span)}
    named |= set(re.findall(r"\b(?:examples|charts|tests)/[\w./-]*\w", page.read_text()))
    # A page may leave out the folders that it has just named.
    missing = [name for name in named if f"/{name.rstrip('/')}\n" not in all_paths()]
    assert [name for name in missing if not name.endswith(TO_BE_WRITTEN)] == []


def test_the_modules_that_examples_import_exist():
    text = "".join(page.read_text() for page in PAGES)
    modules = set(re.findall(r"(?:^from|python -m) ([\w.]+)", text, re.M))
    assert modules
    assert [module for module in modules if find_spec(module) is None] == []


def test_every_page_can_be_reached_from_the_readme():
    reached, fresh = set(), {ROOT / "README.md"}
    while fresh:
        reached |= fresh
        fresh = {path for page in fresh for path, _ in links(page) if path in PAGES} - reached
    assert reached == set(PAGES)


def test_the_pages_named_in_code_chart_and_examples_exist():
    files = [
        path for folder in [*SOURCES, "benchmarks", "image"] for path in (ROOT / folder).rglob("*")
    ]
    files += [ROOT / "Dockerfile", ROOT / "Makefile"]
    texts = (path.read_bytes() for path in files if path.is_file() and path.suffix != ".pyc")
    named = {
        each for text in texts for each in re.findall(rb"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", text)
    }
    assert named
    assert [each for each in named if not resolves(ROOT / each[0].decode(), each[1].decode())] == []


def test_every_flag_is_documented():
    page = (ROOT / "docs/reference/cli.md").read_text()
    flags = {name.split()[-1] for name in names() if name.startswith("commval ")}
    assert flags
    assert [flag for flag in flags if not re.search(rf"`{flag}[` ]", page)] == []
