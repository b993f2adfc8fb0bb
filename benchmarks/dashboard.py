"""The dashboard at scale, and what recording costs cached hits.

    python -m benchmarks.dashboard screens [--pages 1000000] [--redis] [--data-dir DIR]
    python -m benchmarks.dashboard recording [--pages 1500] [--redis]

`screens` fills a store with pages, a sitemap that lists them all, jobs that gave up and a month of history, and times
every screen. A --data-dir is kept, and filled only as far as need be. `recording` runs wrk in turn against a server
that records and one that does not; pages that all fit in memory are its hardest case.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import uvloop

from benchmarks import servers
from benchmarks.engine import positive
from benchmarks.hits import AT_RANDOM, article, wrk
from stillframe.config import Config, merge_config
from stillframe.fleet.keys import Payload, RenderRequest
from stillframe.fleet.results import compress
from stillframe.render.snapshot import Explanation, RequestRecord, Wait
from stillframe.service.history import SPANS, History, Mishap, Visit, period_of
from stillframe.store import Failure, Listing, Order, Page, Sitemap, Store, open_store, page_key
from tests.support.redis import RedisServer

TOKEN = os.urandom(16).hex()
LARGE = "https://shop.example/guides/everything"
SITEMAP = "https://shop.example/sitemap.xml"
HOSTS = ("shop.example", "shop.example", "blog.example", "docs.example")
WORDS = ("linen-shirt", "wool-scarf", "rain-jacket", "canvas-tote", "leather-belt", "trail-shoe", "field-cap")
CRAWLERS = {
    "search:Googlebot": 40, "search:Bingbot": 14, "ai:GPTBot": 15, "ai:ClaudeBot": 9, "ai:PerplexityBot": 4,
    "social:Facebook": 6, "social:Slackbot": 2, "social:LinkedInBot": 2, "search:Applebot": 4, "seo:AhrefsBot": 4,
}  # fmt: skip
BATCH = 10_000


def url(n: int) -> str:
    return f"https://{HOSTS[n % 4]}/products/{WORDS[n % 7]}-{n}"


def page(address: str, n: int, now: float, body: bytes) -> Page:
    status, verdict = (404, "http-error") if n % 23 == 5 else (200, "noindex" if n % 31 == 7 else "indexable")
    rendered_at = now - n * 7_919 % 90_000 * (n > 0)
    return Page(
        key=page_key(address, "desktop"),
        status=status,
        verdict=verdict,
        health="degraded" if n % 41 == 3 else "complete",
        headers={"content-type": "text/html; charset=utf-8"},
        text_length=4_200,
        started_at=now,
        rendered_at=rendered_at,
        fresh_until=rendered_at + 86_400,
        keep_until=now + 30 * 86_400,
        extra={"title": WORDS[n % 7].replace("-", " ").capitalize(), "request": {"url": address, "device": "desktop"}},
        body=body,
    )


async def fill_pages(store: Store, count: int, seconds: float = math.inf) -> int:
    """Carries on where an earlier call stopped, and returns how many there are."""
    body, ends = compress(b"<!doctype html><h1>A product</h1>"), time.monotonic() + seconds
    done = await store.values.get("benchmark", "pages") or 0
    if done < count:
        await store.sitemaps.put(Sitemap(name=SITEMAP, due_at=None, data={"devices": ["desktop"]}))
        lease = await store.sitemaps.claim(600, SITEMAP)
        while done < count and time.monotonic() < ends:
            numbers = range(done, done := min(done + BATCH, count))
            await asyncio.gather(*(store.pages.put(page(url(n), n, store.now(), body)) for n in numbers))
            await store.sitemaps.add(lease, [Listing(page_key(url(n), "desktop"), payload(url(n))) for n in numbers])
            await store.values.set("benchmark", "pages", done)
        notes = {"devices": ["desktop"], "urls": done, "ended": True}
        await store.sitemaps.finish(lease, complete=False, data=lambda _: notes, retry_s=1e9)
    return done


def payload(address: str) -> dict[str, object]:
    return Payload(request=RenderRequest(url=address, device="desktop")).plain()


async def fill_the_rest(store: Store, failed: int) -> None:
    """A large page, jobs that gave up, and a history that ends in an outage."""
    now, history, chance = store.now(), History(store), random.Random(0)
    requests = (RequestRecord(f"{LARGE}/{n}.json", "Fetch", 200, None, True, n * 2.0, 40.0) for n in range(500))
    explanation = msgspec.json.encode(Explanation((Wait(f"{LARGE}/0.json", 310),), tuple(requests)))
    await store.pages.put(page(LARGE, 0, now, compress((article() * 12).encode())), explanation=explanation)

    async def give_up(address: str) -> None:
        order = Order(key=page_key(address, "desktop"), payload=payload(address), force=True)
        job, message = await store.jobs.acquire(order, "benchmark", 60), f"{address} answered 503"
        await store.jobs.fail(job, Failure(code="origin-status", message=message, at=now, until=now))

    await asyncio.gather(*(give_up(url(n * 4)) for n in range(failed)))
    for span, (step_s, periods) in SPANS.items():
        for start in range(period_of(span, now), period_of(span, now) - step_s * periods, -step_s):
            await history.count(span, start, made_up_counts(start, step_s, now, chance))
    crawlers = [name.split(":") for name in CRAWLERS]
    visits = [
        Visit(now - n * 3, page_key(url(n * 4), "desktop"), name, kind, f"Mozilla/5.0 (compatible; {name})", state, 200)
        for n, (kind, name), state in zip(range(30), crawlers * 3, ("hit", "stale-failing", "hit") * 10, strict=True)
    ]
    await history.note_latest("visits", visits)
    await history.note_visits(LARGE, [msgspec.structs.replace(v, key=page_key(LARGE, "desktop")) for v in visits])
    causes = (
        Mishap(now - n * 9, page_key(url(n * 4), "desktop"), "origin-5xx", "The origin answered 503", "")
        for n in range(30)
    )
    await history.note_latest("failures", causes)


def made_up_counts(start: float, step_s: int, now: float, chance: random.Random) -> Counter[str]:
    requests = step_s * (1.3 + 0.5 * math.sin(start / 13_750) + chance.random() / 3)
    down, renders = min(max((start + step_s - (now - 7_200)) / step_s, 0), 1), requests / 6
    counts = {
        "cache:hit": requests * (0.9 - 0.3 * down),
        "cache:stale": requests * 0.06,
        "cache:stale-failing": requests * 0.3 * down,
        "cache:miss": requests * 0.04 * (1 - down),
        "cache:error": requests * 0.04 * down,
        "result:complete": renders * (1 - down * 0.9),
        "result:failed": renders * down * 0.9,
        "cause:origin-5xx": renders * down * 0.7,
        "cause:unreachable": renders * down * 0.2,
    }
    counts["cause:timeout"] = late = renders * chance.random() ** 3 / 25
    counts["result:failed"] += late
    counts |= {
        f"time:{n}": renders * chance.random() * share for n, share in enumerate((0, 0.1, 0.5, 0.8, 0.4, 0.15, 0.08))
    }
    for crawler, percent in CRAWLERS.items():
        kind = f"kind:{crawler.partition(':')[0]}"
        counts[f"crawler:{crawler}"] = requests * percent / 100
        counts[kind] = counts.get(kind, 0) + requests * percent / 100
    return +Counter({name: round(count) for name, count in counts.items()})


def opened(store: dict[str, str]) -> contextlib.AbstractAsyncContextManager[Store]:
    return open_store(merge_config(Config(), {"store": store | {"timeout_ms": 60_000, "max_attempts": 1}}))


@contextlib.contextmanager
def serving(store: dict[str, str], **env: str) -> Iterator[tuple[str, str]]:
    """Without a browser, so that none of the made-up pages is fetched."""
    port, control_port = servers.free_ports(2)
    command = [sys.executable, "-m", "stillframe", "serve", "--concurrency", 0, "--port", port]
    env |= {f"STILLFRAME_STORE_{name.upper()}": value for name, value in store.items()}
    env |= {"STILLFRAME_TOKEN": TOKEN, "STILLFRAME_CONTROL_PORT": str(control_port)}
    with servers.running("stillframe", command, port, "/healthz", **env) as server:
        yield server.url, f"http://127.0.0.1:{control_port}"


def get(address: str) -> bytes:
    with build_opener(ProxyHandler({})).open(Request(address, headers={"Authorization": f"Bearer {TOKEN}"})) as reply:
        return reply.read()


def screens(store: dict[str, str], count: int) -> None:
    async def fill() -> None:
        async with opened(store) as own:
            print(f"{await fill_pages(own, count):,} pages", flush=True)
            await fill_the_rest(own, min(10_000, count // 4))

    uvloop.run(fill())
    views = ("snapshot", "source", "markdown", "render", "visits", "audit")
    paths = {
        **{f"overview, {span}": f"/?span={span}" for span in SPANS},
        "pages": "/ui/pages",
        "pages, far on": "/ui/pages?" + urlencode({"after": url(count - 4)}),
        "pages, by host": "/ui/pages?host=docs.example",
        "pages, four filters": "/ui/pages?host=blog.example&status=404&health=degraded&verdict=http-error",
        "pages, a prefix": "/ui/pages?" + urlencode({"search": url(count // 2)}),
        "pages, common text": "/ui/pages?search=scarf",
        "pages, text in none": "/ui/pages?search=nowhere",
        **{f"1 MB page, {view}": "/ui/page?" + urlencode({"key": f"{LARGE} desktop", "view": view}) for view in views},
        "sitemaps": "/ui/sitemaps",
        "queue": "/ui/queue",
        "queue, last rows": "/ui/queue?offset=9950",
        "workers": "/ui/workers",
        "metrics": "/metrics",
    }
    with serving(store) as (_, control):
        print(f"{'ms':<24}{'first':>8}{'median':>8}{'worst':>8}")
        for name, path in paths.items():
            taken = []
            for _ in range(11):
                began = time.perf_counter()
                get(control + path)
                taken.append((time.perf_counter() - began) * 1000)
            print(f"{name:<24}{taken[0]:>8.0f}{statistics.median(taken):>8.0f}{max(taken):>8.0f}", flush=True)


def recording(store: dict[str, str], count: int, rounds: int, seconds: int, folder: Path) -> None:
    async def fill() -> None:
        body = compress(article().encode())
        async with opened(store) as own:
            addresses = [LARGE, *(f"{LARGE}?n={n}" for n in range(1, count + 1))]
            await asyncio.gather(*(own.pages.put(page(address, 0, own.now(), body)) for address in addresses))

    uvloop.run(fill())
    (script := folder / "random.lua").write_text(AT_RANDOM.format(pages=count))
    print(f"{'median hits/s':<28}{'without':>9}{'with':>9}{'cost':>7}")
    for name, lua in (("one page", None), (f"{count:,} pages at random", script)):
        rates: dict[bool, list[float]] = {False: [], True: []}
        for turn in range(2 * rounds):
            record = turn % 4 in (1, 2)  # Neither always goes first.
            # A new server each time, so that one's late writes never slow the other.
            with serving(store, STILLFRAME_MONITORING_RECORD=str(record).lower()) as (service, control):
                wrk(f"{service}/{LARGE}", 1, script=lua)
                rates[record].append(wrk(f"{service}/{LARGE}", seconds, script=lua).per_s)
                counted = b'stillframe_requests_total{cache="hit",crawler="search"} 0.0' not in get(
                    f"{control}/metrics"
                )
                assert counted == record
        without, recorded = map(statistics.median, rates.values())
        print(f"{name:<28}{without:>9,.0f}{recorded:>9,.0f}{1 - recorded / without:>7.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("screens", "recording"))
    parser.add_argument("--pages", type=positive)
    parser.add_argument("--redis", action="store_true")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--rounds", type=positive, default=4)
    parser.add_argument("--seconds", type=positive, default=2)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = {"data_dir": str(args.data_dir or folder / "data")}
        if args.redis:
            store["redis_url"] = stack.enter_context(RedisServer(folder / "redis")).url
        if args.what == "screens":
            screens(store, args.pages or 1_000_000)
        else:
            recording(store, args.pages or 1_500, args.rounds, args.seconds, folder)


if __name__ == "__main__":
    main()
