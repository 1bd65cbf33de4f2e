import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import PAGES, ROOT, inlines, text_of, tokens


def anchors(text):
    """As GitHub makes them of headings."""
    found = tokens(text)
    headings = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    titles = ["".join(child.content for child in heading.children) for heading in headings]
    return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def targets(page):
    for link in inlines(text_of(page), "link_open", "image"):
        address = urlsplit(link.attrs.get("href") or link.attrs["src"])
        if not address.scheme:
            here = ROOT / page
            yield (here.parent / unquote(address.path)).resolve() if address.path else here, unquote(address.fragment)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in targets(page):
        assert path.exists()
        assert not anchor or anchor in anchors(text_of(path)), f"{path.name}#{anchor}"


def test_every_page_and_picture_is_linked_from_another_page():
    linked = {path for page in PAGES for path, _ in targets(page) if path != ROOT / page}
    assert not {ROOT / page for page in PAGES}.union((ROOT / "docs" / "images").iterdir()) - linked
