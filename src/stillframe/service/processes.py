"""Runs several serving processes, replaces one that dies, and ends them together."""

import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Callable

from stillframe.errors import StillframeError, UsageError

log = logging.getLogger(__name__)

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_REPLACE_AFTER_S = 0.5


def supervise(count: int, serve: Callable[[int, int], None], on_stop: Callable[[], None]) -> int:
    """Calls `serve(index, lifeline)` in each of `count` children, and returns the exit code.

    The lifeline is a descriptor that becomes readable when the child should drain and end: after a signal to this
    process, or its death. Nothing may have started a thread or an event loop yet.
    """
    lifeline, held = os.pipe()
    children: dict[int, int] = {}
    stopping, code = False, 0

    def stop(*_: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            os.close(held)
            on_stop()

    def start(index: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if not stopping:
            if (pid := os.fork()) == 0:
                os.close(held)
                os._exit(_run(lambda: serve(index, lifeline)))
            children[pid] = index
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    for index in range(count):
        start(index)
    while children:
        pid, status = os.wait()
        if pid not in children:
            continue  # As a container's first process, this one inherits orphans.
        index, ended = children.pop(pid), os.waitstatus_to_exitcode(status)
        if ended > 0:  # It could not start, and has said why.
            code = code or ended
            stop()
        elif not stopping:
            log.warning("Serving process %d has ended (%s); starting another", pid, ended)
            time.sleep(_REPLACE_AFTER_S)
            start(index)
    return code


def _run(serve: Callable[[], None]) -> int:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    try:
        serve()
    except StillframeError as error:
        with contextlib.suppress(OSError):
            print(f"stillframe: {error}", file=sys.stderr, flush=True)
        return 2 if isinstance(error, UsageError) else 1
    except BaseException:
        log.exception("A serving process failed")
        return 1
    return 0
