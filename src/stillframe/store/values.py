"""Small JSON values that every process and instance shares."""

from collections.abc import Callable
from typing import Any

from stillframe.store import limits
from stillframe.store.backend import Names
from stillframe.store.core import Core
from stillframe.store.transaction import BATCH_KEYS, Transaction, value_from, value_key


class Values:
    """Named values in groups. None stands for no value. Without `ttl_s` a value stays for ever."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def get(self, group: str, name: str) -> Any:
        [text] = await (await self._core.control()).load([_key(group, name)])
        return value_from(text, object, self._core.now())

    async def set(self, group: str, name: str, value: Any, *, ttl_s: float | None = None) -> Any:
        """Returns the value before."""
        return (await self._swap(_key(group, name), lambda _: value, ttl_s))[0]

    async def update(self, group: str, name: str, change: Callable[[Any], Any], *, ttl_s: float | None = None) -> Any:
        """Atomically applies a function, which may be called more than once, and returns the new value."""
        return (await self._swap(_key(group, name), change, ttl_s))[1]

    async def all(self, group: str) -> dict[str, Any]:
        """In the order of their names."""
        prefix, now = _key(group, ""), self._core.now()
        values = {key: value_from(text, object, now) for key, text in (await records_under(self._core, prefix)).items()}
        return {key.removeprefix(prefix): value for key, value in values.items() if value is not None}

    async def _swap(self, key: str, change: Callable[[Any], Any], ttl_s: float | None) -> tuple[Any, Any]:
        limits.check_interval("`ttl_s`", ttl_s)

        def swap(transaction: Transaction) -> tuple[Any, Any]:
            old = transaction.value(key, object)
            limits.check_json(new := change(old), "the value")
            transaction.set_value(key, new, None if ttl_s is None else transaction.now + ttl_s)
            return old, new

        return await self._core.change(await self._core.control(), [key], swap)


async def records_under(core: Core, prefix: str) -> dict[str, str]:
    """The records of one group, given `value_key(group, "")`."""
    shard, start = await core.control(), ""
    records: dict[str, str] = {}
    while True:
        [keys] = await shard.names([Names(prefix[:-1], BATCH_KEYS, start)])
        if keys:
            records.update(zip(keys, await shard.load(keys), strict=True))
        if len(keys) < BATCH_KEYS:
            return records
        start = keys[-1] + "\x01"


def _key(group: str, name: str) -> str:
    return value_key(f"values:{limits.check_text(group, 'the group')}", limits.check_text(name, "the name"))
