"""Lets look-ups that arrive together share one trip to the backend."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from stillframe.errors import StoreError
from stillframe.store.core import Core
from stillframe.store.transaction import BATCH_KEYS

K = TypeVar("K")
V = TypeVar("V")


class Batched(Generic[K, V]):
    """A look-up never joins a trip that has begun, so it sees every write that came before it."""

    def __init__(self, core: Core, fetch: Callable[[list[K]], Awaitable[Sequence[V]]]) -> None:
        self._core = core
        self._fetch = fetch
        self._waiting: list[tuple[K, asyncio.Future[V]]] = []

    async def __call__(self, key: K) -> V:
        if len(self._waiting) % BATCH_KEYS == 0:
            self._waiting = []
            self._core.spawn(self._answer(self._waiting))
        answer: asyncio.Future[V] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        return await answer

    async def _answer(self, asked: list[tuple[K, asyncio.Future[V]]]) -> None:
        if asked is self._waiting:
            self._waiting = []
        try:
            for (_, answer), value in zip(asked, await self._fetch([key for key, _ in asked]), strict=True):
                if not answer.done():
                    answer.set_result(value)
        except Exception as error:
            for _, answer in asked:
                if not answer.done():
                    answer.set_exception(copy.copy(error) if isinstance(error, StoreError) else error)
