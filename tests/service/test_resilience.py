"""Several instances, overload, shutdown, crashes and a store that fails."""

import asyncio
import contextlib
import itertools
import os
import resource
import shlex
import signal
import sys

import aiohttp
import psutil
import pytest

from stillframe.browser.find import find_browser
from tests.support.article import Article
from tests.support.redis import RedisServer
from tests.support.service import Service, eventually
from tests.support.site import PROSE

QUICK_LEASES = {"lease_ms": 2_000}


@pytest.fixture(params=["sqlite", "redis"])
def shared(request, tmp_path):
    """The environment that gives several services one store."""
    if request.param == "sqlite":
        yield {"STILLFRAME_DATA_DIR": tmp_path / "shared"}
    else:
        with RedisServer(tmp_path) as redis:
            yield {"REDIS_URL": redis.url}


@contextlib.asynccontextmanager
async def together(*services):
    async with contextlib.AsyncExitStack() as stack:
        started = await asyncio.gather(*map(stack.enter_async_context, services), return_exceptions=True)
        assert started == list(services)
        yield services


async def becomes(service, url, state):
    async def check():
        return (await service.get(url)).cache == state

    await eventually(check)


def notes(service):
    return "\n".join(line["msg"] for line in service.events("note"))


async def test_two_instances_render_a_page_once_and_one_takes_over_from_the_other(tmp_path, site, shared):
    popular, orphan = Article(site, "/popular"), Article(site, "/orphan")
    async with together(*(Service(tmp_path, env=shared) for _ in range(2))) as (one, two):
        replies = await asyncio.gather(*(service.get(popular.url) for service in (one, two) for _ in range(100)))
        assert {(reply.status, "first edition" in reply.text) for reply in replies} == {(200, True)}
        assert popular.renders == 1

        await becomes(two, popular.url, "hit")
        popular.text = "second edition"
        await one.control("POST", "/api/cache/purge", json={"prefix": site.url})
        await becomes(two, popular.url, "miss")
        assert "second edition" in (await one.get(popular.url)).text

        orphan.flowing.clear()
        await one.get(orphan.url, headers={"Prefer": "wait=0"})
        await orphan.held()
        waiting = asyncio.gather(*(two.get(orphan.url) for _ in range(100)))
        await one.kill()
        orphan.flowing.set()
        assert {(reply.status, "first edition" in reply.text) for reply in await waiting} == {(200, True)}
        assert orphan.renders == 2


async def test_an_instance_without_a_browser_leaves_renders_to_another(tmp_path, site):
    env = {"STILLFRAME_DATA_DIR": tmp_path / "shared"}
    slow, broken = Article(site, "/slow"), Article(site, "/broken", shell="Loading")
    broken.api_status = 500
    front, back = Service(tmp_path, "--concurrency", 0, env=env), Service(tmp_path, env=env, settings=QUICK_LEASES)
    async with together(front, back):
        slow.flowing.clear()
        waiting = asyncio.create_task(front.get(slow.url))
        await slow.held()
        outlasts_the_lease = await front.get(slow.url, headers={"Prefer": "wait=3"})
        slow.flowing.set()

        assert outlasts_the_lease.headers["x-stillframe-error"] == "pending"
        assert ((await waiting).cache, slow.renders) == ("miss", 1)
        assert (await front.get(broken.url)).headers["x-stillframe-error"] == "unfinished"
        assert (await front.request("GET", f"/render?url={slow.url}&width=500")).status == 503
        assert psutil.Process(front.process.pid).children() == []


async def test_overload_is_a_quick_503_and_the_deadline_a_504(tmp_path, site):
    async with Service(tmp_path, "--concurrency", 1, env={"RENDER_TIMEOUT": "3s"}, settings={"max_waiting": 2}) as busy:
        cached = site.page(PROSE)
        await busy.get(cached)
        stuck = site.hang("/stuck")

        requests = [asyncio.create_task(busy.get(f"{stuck}?n={number}")) for number in range(8)]
        refused = [await reply for reply in itertools.islice(asyncio.as_completed(requests), 5)]
        assert (await busy.get(cached)).cache == "hit"
        replies = await asyncio.gather(*requests)

    assert {(reply.status, reply.headers["retry-after"]) for reply in refused} == {(503, "5")}
    assert sorted(reply.status for reply in replies) == [503] * 5 + [504] * 3


async def test_an_expired_page_is_rendered_first_and_a_degraded_one_heals_by_itself(tmp_path, site):
    old, degraded = Article(site, "/old", headers={"Cache-Control": "max-age=1"}), Article(site, "/degraded")
    settings = {"cache": {"stale_s": 0, "failure_s": 0.2}, "store": {"retry_min_ms": 100, "max_attempts": 20}}
    async with Service(tmp_path, settings=settings) as service:
        await service.get(old.url)
        await becomes(service, old.url, "miss")
        old.status = 500
        await becomes(service, old.url, "stale")
        assert (await service.get(old.url)).status == 200

        degraded.api_status = 500
        reply = await service.get(degraded.url)
        assert (reply.status, reply.headers["x-stillframe-health"]) == (200, "degraded")
        degraded.api_status = 200

        async def healed():
            return (await service.get(degraded.url)).headers["x-stillframe-health"] == "complete"

        await eventually(healed)


async def test_sigterm_finishes_requests_and_a_restart_keeps_pages_unless_their_settings_changed(tmp_path, site):
    article = Article(site)
    async with Service(tmp_path) as service:
        article.flowing.clear()
        waiting = asyncio.create_task(service.get(article.url))
        await article.held()
        browser = psutil.Process(service.process.pid).children()
        service.process.send_signal(signal.SIGTERM)
        await eventually(lambda: "Draining" in notes(service))
        article.flowing.set()

        assert "first edition" in (await waiting).text
        assert await service.process.wait() == 0
        assert not [process for process in browser if process.is_running()]

        service.env["STILLFRAME_DRAIN_MS"] = "100"
        await service.start()
        assert (await service.get(article.url)).cache == "hit"
        cut_short = asyncio.create_task(service.get(site.hang("/stuck")))
        await eventually(lambda: site.hits("/stuck"))
        assert await service.stop() == 0
        assert (await cut_short).status == 503

        service.env["STILLFRAME_POST_PROCESS_STRIP_SCRIPTS"] = "false"
        await service.start()
        assert "<script>" in (await service.get(article.url)).text


async def test_several_processes_share_one_cache_and_one_that_dies_is_replaced(tmp_path, site):
    article = Article(site)
    async with Service(tmp_path, "--workers", 2) as service:
        parent = psutil.Process(service.process.pid)

        async def served_by_both():
            replies = await asyncio.gather(*(service.get(article.url) for _ in range(10)))
            assert {reply.status for reply in replies} == {200}
            return len({reply.headers["x-request-id"].partition("-")[0] for reply in replies}) == 2

        await eventually(served_by_both)
        max(parent.children(), key=lambda child: len(child.children())).kill()
        await eventually(lambda: "starting another" in notes(service))
        await eventually(served_by_both)
        assert article.renders == 1
        assert (await service.get(site.page(PROSE))).status == 200

        children = parent.children()
        assert await service.stop() == 0
        assert not [child for child in children if child.is_running()]


async def test_a_browser_that_cannot_start_makes_the_service_unready_until_it_can(tmp_path, site):
    real, link = find_browser(os.environ.get("CHROME_PATH")), tmp_path / "browser"
    link.write_text(f'#!/bin/sh\n[ -e "$0.broken" ] && exit 1\nexec {shlex.quote(str(real))} "$@"\n')
    link.chmod(0o755)
    cached, new = site.page(PROSE), site.page(PROSE)
    async with Service(tmp_path, env={"CHROME_PATH": link}) as service:

        async def health_is(status):
            return (await service.request("GET", "/healthz")).status == status

        await service.get(cached)
        link.with_suffix(".broken").touch()
        for process in psutil.Process(service.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        await eventually(lambda: health_is(503))

        assert (await service.get(cached)).cache == "hit"
        assert (await service.get(new)).status == 503
        link.with_suffix(".broken").unlink()
        await eventually(lambda: health_is(200))
        assert (await service.get(new)).status == 200


async def test_after_kill_9_under_load_every_page_that_was_a_hit_is_still_whole(tmp_path, site):
    url = site.page(PROSE, script="for (let i = 0; i < 300; i++) show(location.search + Math.random())")
    served, numbers = {}, itertools.count()
    async with Service(tmp_path) as service:

        async def crawl():
            with contextlib.suppress(aiohttp.ClientError):
                for number in numbers:
                    await service.get(page := f"{url}?n={number}")
                    if (reply := await service.get(page)).cache == "hit":
                        served[page] = reply.body

        crawlers = asyncio.gather(*(crawl() for _ in range(8)))
        await eventually(lambda: len(served) >= 25)
        await service.kill()
        await crawlers
        await service.start()

        for page, body in served.items():
            reply = await service.get(page)
            assert (reply.cache, reply.body) == ("hit", body)


async def test_pages_are_served_while_redis_is_down_and_cached_again_once_it_is_back(tmp_path, site):
    article = Article(site)
    with RedisServer(tmp_path, password="redis-secret") as redis:
        async with Service(tmp_path, env={"REDIS_URL": redis.url}) as service:
            await becomes(service, article.url, "hit")
            redis.kill()

            reply = await service.get(site.page("<p>Without Redis</p>"))
            assert (reply.status, "Without Redis" in reply.text) == (200, True)
            assert "first edition" in (await service.get(article.url)).text
            await eventually(lambda: "The store is failing" in notes(service))

            async def unready():
                return (await service.request("GET", "/readyz")).status == 503

            await eventually(unready)
            alive = await service.request("GET", "/healthz")
            assert (alive.status, alive.json()) == (200, {"browser": "ok", "store": "down"})
            assert (await service.control("POST", "/api/cache/purge", json={"all": True})).status == 503

            redis.start()
            await eventually(lambda: "The store works again" in notes(service))
            await becomes(service, article.url, "hit")
            assert "redis-secret" not in service.log()


if sys.platform == "linux":  # No other system lets a running process's limits be changed.

    async def test_pages_are_served_while_nothing_can_be_written_and_cached_again_afterwards(tmp_path, site):
        cached, new = site.page(PROSE), site.page("<p>No room</p>")
        async with Service(tmp_path) as service:
            await service.get(cached)
            # The store's files are larger than this already, and the log is not.
            limits = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (16_000, resource.RLIM_INFINITY))

            replies = [await service.get(new) for _ in range(2)]
            assert [(reply.status, reply.cache, "No room" in reply.text) for reply in replies] == [
                (200, "miss", True)
            ] * 2
            assert (await service.get(cached)).cache == "hit"
            await eventually(lambda: "The store is failing" in notes(service))

            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, limits)
            await eventually(lambda: "The store works again" in notes(service))
            await becomes(service, new, "hit")
