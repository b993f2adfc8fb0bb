"""Purges and mark-stales.

Each leaves a *fence*, which stops renders that began before it, and a *mark*, which readers apply until every page
that it covers has been visited. So it takes effect in one small write, whatever its size, and survives a crash.
"""

import time
from collections.abc import AsyncIterator
from functools import lru_cache

from stillframe.errors import StoreError
from stillframe.store import limits, page_rules
from stillframe.store.backend import EVERYTHING, MARKS, Names, Shard
from stillframe.store.core import Core, together
from stillframe.store.entry import NO_PAGE, Entry, facet_index
from stillframe.store.page_rules import FENCE_S, Mark
from stillframe.store.records import url_of
from stillframe.store.transaction import Transaction, value_from

_FENCES = "!fences"
_STEP_KEYS = 200
_INLINE_S = 0.5
_MAX_MARKS = 256


def fence_keys(key: str) -> tuple[str, str]:
    """A URL has a fence of its own, so that any number of URLs can be purged without widening the shared ones."""
    return _FENCES, f"!@{url_of(key)}"


def fences_of(transaction: Transaction, key: str) -> list[Mark]:
    return [fence for name in fence_keys(key) for fence in transaction.value(name, list[Mark]) or ()]


@lru_cache(maxsize=32)
def marks_from(text: str | bytes) -> tuple[Mark, ...]:
    return tuple(value_from(text, list[Mark], 0) or ())


def current_entry(transaction: Transaction, key: str) -> Entry:
    """The entry as a reader would see it. The transaction must have loaded `MARKS`."""
    entry = transaction.entry(key)
    page_rules.apply_marks(entry, transaction.value(MARKS, list[Mark]) or (), key, transaction.now)
    page_rules.expire(entry, transaction.now)
    return entry


class Purges:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def begin(self, mark: Mark) -> int:
        one_url = " " in limits.check_text(mark.prefix, "the prefix")
        shards = [await self._core.shard_of(mark.prefix)] if one_url else await self._core.backend.shards()
        fences = fence_keys(mark.prefix)[one_url]

        def leave(transaction: Transaction) -> None:
            now = transaction.now
            transaction.frees_space()
            kept = page_rules.with_fence(transaction.value(fences, list[Mark]) or (), mark, now)
            transaction.set_value(fences, kept, now + FENCE_S)
            if one_url:  # Its few variants are visited before the call returns.
                return
            marks = page_rules.with_mark(transaction.value(MARKS, list[Mark]) or (), mark)
            if len(marks) > _MAX_MARKS:
                raise StoreError(f"{_MAX_MARKS} purges are still being carried out; try again soon")
            transaction.set_value(MARKS, marks)
            transaction.notify(EVERYTHING)

        await together(self._core.change(shard, [fences, MARKS], leave) for shard in shards)
        changed, deadline = 0, time.monotonic() + _INLINE_S
        for shard in shards:
            async for count in self._carry_out(shard, mark):
                changed += count
                if not one_url and changed >= 1_000 and time.monotonic() > deadline:
                    self._core.untidy.notice()
                    return changed
                if not one_url and time.monotonic() > deadline + self._core.settings.timeout_ms / 1000:
                    return changed
        return changed

    async def pending(self) -> list[Mark]:
        return list(dict.fromkeys(mark for _, mark in await self._pending()))

    async def steps(self) -> AsyncIterator[int]:
        """Carries out what is pending, in short steps."""
        for shard, mark in await self._pending():
            async for count in self._carry_out(shard, mark):
                yield count

    async def _pending(self) -> list[tuple[Shard, Mark]]:
        shards = await self._core.backend.shards()
        loaded = await together(shard.load([MARKS]) for shard in shards)
        return [(shard, mark) for shard, (text,) in zip(shards, loaded, strict=True) for mark in marks_from(text)]

    async def _carry_out(self, shard: Shard, mark: Mark) -> AsyncIterator[int]:
        # A key that loses its page meanwhile moves to NO_PAGE, so that comes last.
        starts = {facet_index(facet): mark.prefix for facet in [*await shard.counts("facets"), NO_PAGE]}
        while starts:
            index = next(iter(starts))
            [keys] = await shard.names([Names(index, _STEP_KEYS, starts[index], mark.prefix + "\U0010ffff")])
            if len(keys) == _STEP_KEYS:
                starts[index] = keys[-1] + "\x01"
            else:
                del starts[index]

            def apply(transaction: Transaction, keys: list[str] = keys) -> int:
                return sum(page_rules.apply_marks(transaction.entry(key), [mark], key, transaction.now) for key in keys)

            if keys:
                yield await self._core.change(shard, keys, apply)

        def finish(transaction: Transaction) -> None:
            marks = transaction.value(MARKS, list[Mark]) or ()
            transaction.set_value(MARKS, [other for other in marks if other != mark] or None)

        await self._core.change(shard, [MARKS], finish)
