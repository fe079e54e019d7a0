"""The manual stays short, and its links lead somewhere."""

import re
import subprocess

import pytest

from testbed.paths import ROOT

PAGES = sorted(ROOT.glob("docs/**/*.md"))
MOST_PAGES = 12


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def anchors(path):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(path):
    links = re.findall(r"\]\(([^)\s]+)\)", prose(path))
    return [link for link in links if "://" not in link]


def leads_somewhere(source, link):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_there_are_few_pages_and_the_readme_lists_them_all():
    assert 0 < len(PAGES) <= MOST_PAGES
    assert set(PAGES) <= {ROOT / link for link in relative_links(ROOT / "README.md")}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=lambda path: path.name)
def test_every_link_leads_somewhere(page):
    assert [link for link in relative_links(page) if not leads_somewhere(page, link)] == []


def test_every_page_that_the_source_cites_exists():
    command = ["git", "grep", "-IohE", r"docs/[a-z_-]+\.md(#[a-z0-9_-]+)?"]
    cited = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert {link for link in cited if not leads_somewhere(ROOT / "README.md", link)} == set()


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `good` one\n[1](#a-good-one) [2](page.md#bad) [3](gone.md) [4](page.md)")
    broken = [link for link in relative_links(page) if not leads_somewhere(page, link)]
    assert broken == ["page.md#bad", "gone.md"]
