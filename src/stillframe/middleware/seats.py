"""How many requests may wait for a render at once.

A render loads the page from the site. If every worker of the site is waiting for a render, none can finish.
"""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


class Seats:
    """Shared by the threads or tasks of one process."""

    def __init__(self, count: int) -> None:
        self._free = threading.Semaphore(count)

    @contextmanager
    def __call__(self) -> Iterator[bool]:
        seated = self._free.acquire(blocking=False)
        try:
            yield seated
        finally:
            if seated:
                self._free.release()


class SharedSeats:
    """Shared by one user's processes that give the same name. File locks end with a process that is killed."""

    def __init__(self, count: int, name: str) -> None:
        self._count = count
        self._name = hashlib.sha256(name.encode()).hexdigest()[:16]

    @contextmanager
    def __call__(self) -> Iterator[bool]:
        with ExitStack() as held:
            yield any(self._take(number, held) for number in range(self._count))

    def _take(self, number: int, held: ExitStack) -> bool:
        try:
            import fcntl

            path = Path(tempfile.gettempdir(), f"stillframe-{os.getuid()}-{self._name}-{number}.lock")
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (ImportError, OSError):
            return False
        return True
