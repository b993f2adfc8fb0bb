"""Finds the keys for one screen of pages, by merging the indexes of the facets that a filter admits."""

import asyncio
import time
from dataclasses import dataclass

from stillframe.errors import UsageError
from stillframe.store import limits
from stillframe.store.backend import Names, Shard
from stillframe.store.core import Core, together
from stillframe.store.entry import facet_index, facet_parts
from stillframe.store.records import Filter
from stillframe.urls import authority

MAX_LIMIT = 1_000
_SEARCH_S = 0.12
_LONGEST_READ = 5_000
_END = "\U0010ffff"


@dataclass
class _Run:
    """Keys of one index that are still to be read."""

    shard: Shard
    index: str
    start: str
    end: str
    step: int


async def list_pages(core: Core, where: Filter, after: str | None, limit: int) -> tuple[list[str], str | None]:
    if not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"the limit must be from 1 to {MAX_LIMIT:,}, not {limit}")
    for text in where.host, where.search, (after or "").rstrip("\x01"):
        limits.check_text(text or "", "the filter")
    deadline = time.monotonic() + _SEARCH_S
    anchored = where.search.startswith(("http://", "https://"))
    needle = "" if anchored else where.search.lower()
    runs = await _runs(core, where, where.search if anchored else "", after or "", limit + 1)
    found: list[str] = []
    behind = runs
    while behind:
        for keys in await _advance(behind):
            if not needle:
                found += keys
            elif needle in "\n".join(keys).lower():
                found += [key for key in keys if needle in key.lower()]
        found = sorted(set(found))[: limit + 1]
        runs = sorted((run for run in runs if run.start < run.end), key=lambda run: run.start)
        # Every key before this one has been seen.
        frontier = runs[0].start if runs else _END
        certain = [key for key in found if key < frontier]
        if len(certain) > limit:
            return certain[:limit], certain[limit]
        if runs and needle and time.monotonic() > deadline:
            return certain, frontier
        behind = runs[:1]
        await asyncio.sleep(0)
    return found, None


async def _runs(core: Core, where: Filter, prefix: str, start: str, step: int) -> list[_Run]:
    prefixes = [""]
    if where.host is not None:
        prefixes = [f"{scheme}://{authority(where.host)}{end}" for scheme in ("http", "https") for end in "/:"]
    ranges = [(max(own, prefix, start), min(own + _END, prefix + _END)) for own in prefixes]
    shards = await core.backend.shards()
    counts = await together(
        shard.counts("facets" if where.host is None else f"facets:{where.host}") for shard in shards
    )
    wanted = where.status, where.health, where.verdict
    return [
        _Run(shard, facet_index(facet), low, high, step)
        for shard, facets in zip(shards, counts, strict=True)
        for facet in facets
        if all(want is None or want == part for want, part in zip(wanted, facet_parts(facet), strict=True))
        for low, high in ranges
        if low < high
    ]


async def _advance(runs: list[_Run]) -> list[list[str]]:
    async def read(shard: Shard) -> list[list[str]]:
        own = [run for run in runs if run.shard is shard]
        parts = await shard.names([Names(run.index, run.step, run.start, run.end) for run in own])
        for run, keys in zip(own, parts, strict=True):
            run.start = keys[-1] + "\x01" if len(keys) == run.step else run.end
            run.step = min(run.step * 8, _LONGEST_READ)
        return parts

    return [keys for parts in await together(map(read, {run.shard for run in runs})) for keys in parts]
