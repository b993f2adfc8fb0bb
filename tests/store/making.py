"""Short ways to make records."""

import asyncio

from stillframe.errors import StoreError
from stillframe.store import Failure, Order, Page, Priority, page_key

DAY = 86_400


class Clock:
    def __init__(self):
        self.time = 1_800_000_000.0

    def __call__(self):
        self.time += 0.000_01
        return self.time

    def advance(self, seconds):
        self.time += seconds


def key(path="", host="shop.test", variant="desktop"):
    return page_key(f"https://{host}/{path}", variant)


def page(store, key, body=b"body", *, started_at=None, fresh_s=DAY, keep_s=2 * DAY, **fields):
    now = store.now()
    times = {"rendered_at": now, "fresh_until": now + fresh_s, "keep_until": now + keep_s}
    return Page(**{"key": key, "status": 200, "body": body, "started_at": started_at or now, **times, **fields})


def failure(store, message="the origin is down"):
    return Failure(message=message, at=store.now(), until=store.now() + 60)


def urgent(key, **fields):
    return Order(key=key, priority=Priority.URGENT, **fields)


async def put(store, *keys, **fields):
    await asyncio.gather(*(store.pages.put(page(store, key, **fields)) for key in keys))


async def body(store, key, asked=True):
    found = await store.pages.get(key, asked=asked)
    return found.page and found.page.body


async def claimed(store, limit=100, worker="worker", lease_s=30):
    return [job.key for job in await store.jobs.claim(worker, limit, lease_s)]


async def eventually(check):
    async with asyncio.timeout(60):
        while True:
            try:
                if await check():
                    return
            except StoreError:
                pass
            await asyncio.sleep(0.02)
