"""Background work: finishing purges, deleting what ran out, and evicting.

Every process looks for work each second, and one at a time does it. Each step is safe if two do it after all.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator

from stillframe.errors import StoreError
from stillframe.store import page_rules
from stillframe.store.backend import Span
from stillframe.store.core import Core
from stillframe.store.entry import EVICTION, EXPIRY, score
from stillframe.store.pages import Pages
from stillframe.store.purges import Purges
from stillframe.store.sitemaps import Sitemaps
from stillframe.store.transaction import Transaction, value_from

log = logging.getLogger(__name__)

_TURN = "!upkeep"
_TURN_S = 5
_STEP_KEYS = 200


class Upkeep:
    def __init__(self, core: Core, pages: Pages, purges: Purges, sitemaps: Sitemaps) -> None:
        self._core, self._pages, self._purges, self._sitemaps = core, pages, purges, sitemaps
        self._name = secrets.token_urlsafe(9)

    async def run(self) -> None:
        failing = False
        while True:
            await self._core.untidy.wait()
            try:
                await self._pages.record_reads()
                await self._take_turn()
            except StoreError as error:
                if not failing:
                    log.warning("The store's upkeep is held up: %s", error)
                failing = True
            except Exception:
                log.exception("The store's upkeep failed")
            else:
                failing = False

    async def steps(self) -> AsyncIterator[int]:
        """The chores take turns, so that a long purge does not let the store outgrow its limit."""
        long_chores = [self._purges.steps(), self._sitemaps.steps()]
        while True:
            count = await self._expire() or await self._evict()
            for chore in [*long_chores]:
                if await anext(chore, None) is None:
                    long_chores.remove(chore)
            if not count and not long_chores:
                return
            yield count

    async def _take_turn(self) -> None:
        [text] = await (await self._core.control()).load([_TURN])
        if not self._is_free(value_from(text, tuple[str, float], 0)):
            return
        renew_at, began = 0.0, time.monotonic()
        async for _ in self.steps():
            if began > renew_at:
                renew_at = began + 1
                if not await self._core.change(await self._core.control(), [_TURN], self._hold):
                    return
                await self._pages.record_reads()
            await asyncio.sleep((time.monotonic() - began) / 2)  # Requests keep a share of this process.
            began = time.monotonic()

    def _hold(self, transaction: Transaction) -> bool:
        if free := self._is_free(transaction.value(_TURN, tuple[str, float])):
            transaction.frees_space()
            transaction.set_value(_TURN, (self._name, transaction.now + _TURN_S))
        return free

    def _is_free(self, turn: tuple[str, float] | None) -> bool:
        return turn is None or turn[0] == self._name or turn[1] <= self._core.now()

    async def _expire(self) -> int:
        def expire(transaction: Transaction, key: str) -> None:
            if not key.startswith("!"):
                page_rules.expire(transaction.entry(key), transaction.now)
            elif transaction.value(key, object) is None:
                transaction.set_value(key, None)

        return await self._core.drain(Span(EXPIRY, _STEP_KEYS, high=score(self._core.now())), expire)

    async def _evict(self) -> int:
        excess = (await self._core.counts("usage"))["bytes"] - self._core.settings.max_size_mb * 1e6
        if excess <= 0:
            return 0
        members = await self._core.span(Span(EVICTION, _STEP_KEYS))
        entries, count = await self._core.entries(key for key, _ in members), 0
        while excess > 0 and count < len(members):
            page = entries[members[count][0]].page
            excess -= page.size if page else 0
            count += 1

        def evict(transaction: Transaction, position: int) -> None:
            key, rank = members[position]
            transaction.check_rank(EVICTION, key, rank)
            if (entry := transaction.entry(key)).page == entries[key].page:
                entry.page = None

        await self._core.change_each([key for key, _ in members[:count]], evict)
        return count
