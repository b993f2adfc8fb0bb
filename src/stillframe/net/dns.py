"""Host names to addresses, remembered briefly."""

import asyncio
import socket
import time
from dataclasses import dataclass, field

from stillframe.errors import Unreachable
from stillframe.net.policy import as_address, is_localhost

_ANSWER_TTL_S = 30.0
_FAILURE_TTL_S = 2.0
_MAX_NAMES = 1024


@dataclass(slots=True)
class _Lookup:
    expires: float
    addresses: tuple[str, ...] = ()
    cause: str = "no such host"
    task: asyncio.Task[None] = field(init=False)


class Resolver:
    """The system's resolver. Callers that want the same name at the same time share one lookup."""

    def __init__(self) -> None:
        self._lookups: dict[str, _Lookup] = {}

    async def addresses(self, host: str) -> tuple[str, ...]:
        """At least one address for a canonical host, best first. Raises `Unreachable`; the caller sets the deadline."""
        if as_address(host):
            return (host,)
        if is_localhost(host):
            return "127.0.0.1", "::1"
        lookup = self._lookups.get(host)
        if lookup is None or lookup.expires < time.monotonic():
            self._lookups.pop(host, None)
            if len(self._lookups) >= _MAX_NAMES:
                del self._lookups[next(iter(self._lookups))]
            lookup = self._lookups[host] = _Lookup(time.monotonic() + _ANSWER_TTL_S)
            lookup.task = asyncio.create_task(_ask(host, lookup))
        await asyncio.shield(lookup.task)
        if not lookup.addresses:
            raise Unreachable(lookup.cause)
        return lookup.addresses


async def _ask(host: str, lookup: _Lookup) -> None:
    try:
        answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        lookup.expires = time.monotonic() + _FAILURE_TTL_S
        if isinstance(error, socket.gaierror) and error.errno == socket.EAI_AGAIN:
            lookup.cause = "no such host, or DNS is not answering"
    else:
        lookup.addresses = tuple(dict.fromkeys(str(answer[4][0]) for answer in answers))
