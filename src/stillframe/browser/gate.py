"""Decides how many renders run at once."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable

from stillframe.browser.machine import IdleMeter, usable_cores
from stillframe.errors import Overloaded

_MOST_PER_CORE = 24
_TICK_S = 0.1
_SPARE_CORES = 0.3
_SATURATED_TICKS = 10
_STALLED_S = 1.0


class Gate:
    """First come, first served.

    A few renders fill the processor when the origin is quick, and many are needed when it is slow. So the limit
    rises while renders are waiting and cores are idle, and sinks again while none is. A render that has been
    running for long is mostly waiting, and gives up its place to another.
    """

    def __init__(self, most: int | None, max_waiting: int, memory_is_spare: Callable[[], bool]) -> None:
        cores = usable_cores()
        self.most = most or cores * _MOST_PER_CORE
        self.least = min(2 * cores + 1, self.most)
        self.limit = self.least
        self._max_waiting = max_waiting
        self._memory_is_spare = memory_is_spare
        self._running: dict[asyncio.Future[None], float] = {}
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._tuner: asyncio.Task[None] | None = None

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a place. Raises `Overloaded` if the queue is full."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(ticket)
        try:
            self._admit()
            if len(self._waiting) > self._max_waiting:
                raise Overloaded(f"{self._max_waiting:,} renders are waiting already; try again later")
            if self._waiting or self.running > self.least:
                self._tuner = self._tuner or asyncio.create_task(self._tune())
            await ticket
            yield
        finally:
            if self._running.pop(ticket, None) is None and ticket in self._waiting:
                self._waiting.remove(ticket)
            self._admit()

    def close(self) -> None:
        if self._tuner:
            self._tuner.cancel()

    def _admit(self) -> None:
        now = asyncio.get_running_loop().time()
        while self._waiting and self._has_room(now):
            ticket = self._waiting.popleft()
            if not ticket.done():
                self._running[ticket] = now
                ticket.set_result(None)

    def _has_room(self, now: float) -> bool:
        if self.running < self.least:
            return True
        if self.running >= self.most or not self._memory_is_spare():
            return False
        lively = sum(now - since < _STALLED_S for since in self._running.values())
        return self.running < self.limit or lively == 0

    async def _tune(self) -> None:
        meter, idle, saturated = IdleMeter(), 0.0, 0
        try:
            while self._waiting or self.running > self.least:
                await asyncio.sleep(_TICK_S)
                # One reading is too coarse, and each place that it opened in error would cost a tab's memory.
                idle = (2 * idle + meter.read()) / 3
                saturated = saturated + 1 if idle < _SPARE_CORES / 2 else 0
                if idle > _SPARE_CORES and self._waiting and self.running >= self.limit:
                    self.limit = min(self.running + max(1, round(idle)), self.most)
                elif saturated >= _SATURATED_TICKS:
                    self.limit, saturated = max(self.limit - 1, self.least), 0
                self._admit()
        finally:
            self._tuner = None
