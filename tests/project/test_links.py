"""Checks that every relative link in the manual leads to a file, and to a heading in it."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def without_code_blocks(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Returns the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)$", without_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "code", without_code_blocks(page))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose):
        scheme, _, path, _, anchor = urlsplit(link)
        if scheme:
            continue
        target = page.parent / unquote(path) if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## The `--prune` flag, again\n```sh\n# A comment\n```\n")
    good = ["other.md", "other.md#the---prune-flag-again", "#title", "https://example.org/#x"]
    bad = ["gone.md", "other.md#a-comment", "#gone"]
    page = tmp_path / "page.md"
    page.write_text("# Title\n" + " ".join(f"[`a` link]({link})" for link in good + bad))
    assert broken_links(page) == bad


def test_the_readme_links_to_every_page_of_the_manual():
    linked = set(re.findall(r"\]\(docs/([^)#]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
