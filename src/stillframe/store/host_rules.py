"""Pure decisions about hosts: how many renders may start, and whose turn it is."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

MAX_BACK_OFF_S = 300
MAX_RETRY_AFTER_S = 3_600


class Gate(Struct, frozen=True, array_like=True):
    """One host's recent starts and its back-off."""

    starts: list[tuple[float, int]] = []
    """When, and how many. A log rather than a token bucket, whose burst would double the rate for a second."""
    closed_until: float = 0
    strikes: int = 0

    def room(self, rate: float, now: float) -> int:
        if now < self.closed_until:
            return 0
        if not rate:
            return 2**31
        return max(0, math.ceil(rate) - sum(count for _, count in self._recent(rate, now)))

    def opens_at(self, rate: float, now: float) -> float:
        recent = self._recent(rate, now) if rate else []
        return max(self.closed_until, recent[0][0] + _window_s(rate) if recent else now)

    def started(self, count: int, rate: float, now: float) -> "Gate":
        return Gate([*self._recent(rate, now), (now, count)], self.closed_until, self.strikes)

    def struck(self, retry_after_s: float, now: float) -> "Gate":
        """Renders that fail together count as one strike."""
        asked_until = now + min(retry_after_s, MAX_RETRY_AFTER_S)
        if now < self.closed_until:
            return Gate(self.starts, max(self.closed_until, asked_until), self.strikes)
        strikes = self.strikes if now < self.closed_until + 60 else 0
        return Gate(self.starts, max(now + min(2**strikes, MAX_BACK_OFF_S), asked_until), min(strikes + 1, 16))

    def matters_until(self, rate: float, now: float) -> float:
        return max(self.closed_until, now + (_window_s(rate) if rate else 0)) + 60

    def _recent(self, rate: float, now: float) -> list[tuple[float, int]]:
        since = now - _window_s(rate)
        return [start for start in self.starts if start[0] > since]


def share_out(
    wanted: int, room: Mapping[str, int], running: Mapping[str, int], turns: Mapping[str, int]
) -> Counter[str]:
    """Each job goes to the host with the fewest running, so a slow host cannot end up holding every worker.

    Between equals, the host whose last turn is longest ago goes first.
    """
    line = [(running.get(host, 0), turns.get(host, 0), host) for host in room if room[host] > 0]
    heapq.heapify(line)
    shares: Counter[str] = Counter()
    while line and wanted:
        load, turn, host = heapq.heappop(line)
        count = 1 if line else min(wanted, room[host] - shares[host])
        shares[host] += count
        wanted -= count
        if shares[host] < room[host]:
            heapq.heappush(line, (load + 1, turn, host))
    return shares


def _window_s(rate: float) -> float:
    return math.ceil(rate) / rate
