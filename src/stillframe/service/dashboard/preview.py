"""Prepares a snapshot for a sandboxed frame. No I/O.

The frame is filled through `srcdoc`, so the control port never serves a snapshot as a document. Such a frame has an
origin of its own and inherits the screen's policy, which allows no script, no navigation and nothing from the control
origin: only styles, pictures and fonts from the origins that are found here.
"""

import html
import re
from collections.abc import Collection
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

from stillframe.urls import absolute, host_and_port, origin_of

_MOST_ORIGINS = 20
_MOST_REFERENCES = 500
_FIT_FOR_A_POLICY = re.compile(r"https?://[a-z0-9.-]{1,253}(?::[0-9]{1,5})?")


class Preview(NamedTuple):
    document: str
    origins: list[str]


def preview_of(source: str, url: str, control_hosts: Collection[str]) -> Preview:
    """`control_hosts` are the `Host` headers by which the browser may know the control port."""
    tree = LexborHTMLParser(source)
    declared = tree.css_first("base[href]")
    base = absolute((declared and declared.attributes["href"]) or "", url) or url
    nodes = tree.css("link[rel~=stylesheet i][href]") + tree.css("img[src]")[:_MOST_REFERENCES]
    references = (node.attributes.get("href" if node.tag == "link" else "src") or "" for node in nodes)
    others = (
        origin_of(absolute(reference, base) or "") for reference in references if not reference.startswith("data:")
    )
    # Plain HTTP elsewhere could be a device on the operator's own network.
    wanted = dict.fromkeys([origin_of(url), *(origin for origin in others if origin.startswith("https:"))])
    control = {host_and_port(f"{scheme}://{host}/") for host in control_hosts for scheme in ("http", "https")}
    allowed = [o for o in wanted if _FIT_FOR_A_POLICY.fullmatch(o) and control.isdisjoint(_reached_through(o))]
    # The first base is the one that counts. A sandbox opens no windows, so that target makes links do nothing.
    return Preview(f'<base href="{html.escape(base)}" target="_blank">{source}', allowed[:_MOST_ORIGINS])


def _reached_through(origin: str) -> set[tuple[str, int]]:
    """A policy that names an http origin on port 80 admits its https twin as well."""
    host, port = host_and_port(origin)
    return {(host, port), (host, 443 if port == 80 else port)}
