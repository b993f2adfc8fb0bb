"""Questions to a settled page. Asking both kinds tells "never loaded" from "lost in serialization"."""

from collections.abc import Awaitable, Callable
from typing import Any

from stillframe.render.page import Page
from stillframe.render.snapshot import Snapshot

Probe = Callable[[Page, Snapshot], Awaitable[Any]]


def selector_count(*selectors: str) -> Probe:
    """How many elements of the live page match each selector, through shadow roots."""

    async def probe(page: Page, snapshot: Snapshot) -> dict[str, int]:
        return {selector: await page.count(selector) for selector in selectors}

    return probe


def html_contains(*texts: str) -> Probe:
    """Whether each text is in the snapshot's HTML."""

    async def probe(page: Page, snapshot: Snapshot) -> dict[str, bool]:
        return {text: text in snapshot.html for text in texts}

    return probe
