"""Waiting by the real clock."""

import asyncio
import time

from stillframe.config import Config
from stillframe.render.settle import Settler

_PAUSE_S = 0.1
_MOST_HORIZONS = 4


async def settle_in_real_time(settler: Settler, config: Config) -> None:
    """Behave like a patient visitor: scroll to the end, and stay until the text has stopped growing for a horizon."""
    horizon_s = config.settle.horizon_ms / 1000
    rounds = config.scroll.max_rounds if config.scroll.enabled else 0
    quiet_since = started = time.monotonic()
    moving = was_unready = False
    while await settler.wait_for_network():
        await asyncio.sleep(_PAUSE_S)
        await settler.look()
        was_moving, moving = moving, bool(rounds > 0 and await settler.ask("stroll", 0.8))
        rounds -= was_moving and not moving
        now = time.monotonic()
        was_unready |= settler.ready is False
        if moving:
            quiet_since = started = now
        elif settler.ready is not False:
            quiet = now - max(quiet_since, settler.grew_at) >= horizon_s
            if quiet or was_unready or now - started > _MOST_HORIZONS * horizon_s:
                if await settler.ask("goHome"):
                    await asyncio.sleep(3 * _PAUSE_S)
                return
