"""Tells from the scripts and styles that renders load whether a site has been deployed. No I/O."""

import zlib
from collections.abc import Collection
from typing import TypedDict

_MOST_PER_PAGE = 32
_MOST_PER_SITE = 500


class Sightings(TypedDict):
    """What is remembered about one origin."""

    bundles: dict[str, str]
    """Fingerprints by name, the most recently seen last."""
    changed_at: float
    """When the render began that last showed a change which nobody has acted on; else 0."""


def names_of(bundles: dict[str, str]) -> list[str]:
    """Short stand-ins for the URLs, to be kept with a page."""
    return list(_shortened(bundles))


def sighted(
    before: Sightings | None, bundles: dict[str, str], *, earlier_names: Collection[str] | None, at: float
) -> Sightings:
    """`before` with one more render. `earlier_names` are those of the page's last copy, if it had one.

    A bundle that is merely new is no sign of a deploy: each route of an app has chunks of its own.
    """
    known, changed_at = (before["bundles"], before["changed_at"]) if before else ({}, 0.0)
    seen = _shortened(bundles)
    rewritten = any(known.get(name, fingerprint) != fingerprint for name, fingerprint in seen.items())
    # Contents are compared, so that a script whose query changes with every load does not count.
    novel = bool(known) and not set(seen.values()) <= set(known.values())
    renamed = novel and earlier_names is not None and any(name not in seen for name in earlier_names)
    remembered = [*((name, value) for name, value in known.items() if name not in seen), *seen.items()]
    return {"bundles": dict(remembered[-_MOST_PER_SITE:]), "changed_at": at if rewritten or renamed else changed_at}


def _shortened(bundles: dict[str, str]) -> dict[str, str]:
    # The first to load are the entry points, which change with any chunk that they name.
    return {_digest(url): _digest(fingerprint) for url, fingerprint in list(bundles.items())[:_MOST_PER_PAGE]}


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
