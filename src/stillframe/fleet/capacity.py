"""Whether sitemaps can be refreshed as often as they ask, at the rate that a host is allowed. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

Demand = tuple[Mapping[str, int], float]
"""A sitemap's pages on each host, and their interval in seconds."""


def rates_needed(demands: Iterable[Demand]) -> dict[str, float]:
    """Renders a second for each host. Sitemaps share a host's rate, so they add up."""
    needed: Counter[str] = Counter()
    for pages, interval_s in demands:
        needed.update({host: count / interval_s for host, count in pages.items()})
    return dict(needed)


def shortfalls(demand: Demand, needed: Mapping[str, float], allowed: float) -> list[str]:
    """`allowed` is 0 for no limit."""
    pages, interval_s = demand
    return [
        f"{host} cannot be refreshed every {in_words(interval_s)}: its sitemaps need {needed[host]:,.1f} renders a "
        f"second and `store.host_rate` allows {allowed:g}, so a round takes "
        f"{in_words(interval_s * needed[host] / allowed)}; lengthen the interval, or raise the rate to "
        f"{math.ceil(needed[host]):,}"
        for host in pages
        if 0 < allowed < needed[host]
    ]


def in_words(seconds: float) -> str:
    units = (("days", 86_400, 2), ("h", 3_600, 1), ("min", 60, 1))
    name, size = next(((name, size) for name, size, least in units if seconds >= size * least), ("s", 1))
    return f"{round(seconds / size, 1):g} {name}"
