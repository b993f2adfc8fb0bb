"""Tells the processes that share a folder that something has changed."""

import asyncio
import contextlib
import errno
import mmap
import os
import secrets
from collections.abc import Callable
from pathlib import Path

_SIZE = 8


class Bell:
    """A word of shared memory, which is checked without a system call, and a named pipe for waking each process."""

    def __init__(self, folder: Path, heard: Callable[[], None]) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._heard = heard
        with os.fdopen(os.open(folder / "word", os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < _SIZE:
                file.write(bytes(_SIZE))  # Writing to a mapped hole on a full disk would kill the process.
            self.word = mmap.mmap(file.fileno(), _SIZE)
        self._pipe = folder / f"{secrets.token_hex(8)}.pipe"
        self._descriptor: int | None = None
        # Where the file system has no pipes, waiters still look each second.
        with contextlib.suppress(OSError):
            unopened = self._pipe.with_suffix(".new")
            os.mkfifo(unopened)
            self._descriptor = os.open(unopened, os.O_RDWR | os.O_NONBLOCK)
            asyncio.get_running_loop().add_reader(self._descriptor, self._answer, self._descriptor)
            unopened.rename(self._pipe)

    def ring(self) -> None:
        """Wakes the others. Any thread may call it."""
        self.word[:] = secrets.token_bytes(_SIZE)
        with contextlib.suppress(OSError):
            for pipe in self._folder.iterdir():
                if pipe.suffix == ".pipe" and pipe != self._pipe:
                    _wake(pipe)

    def close(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
        with contextlib.suppress(OSError):
            self._pipe.unlink()

    def _answer(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(descriptor, 65_536)
        self._heard()


def _wake(pipe: Path) -> None:
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Nobody reads it: its process was killed.
            pipe.unlink(missing_ok=True)
        return
    with contextlib.suppress(OSError):
        os.write(descriptor, b".")
    os.close(descriptor)
