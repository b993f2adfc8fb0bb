"""Workers, servers and Redis are killed at random while jobs are added and rendered."""

import asyncio
import contextlib
import json
import os
import random
import signal

import aiohttp
import psutil

from stillframe.config import Config, merge_config
from stillframe.store import open_store, page_key
from tests.fleet.support import api, hub, worker_process
from tests.support.redis import RedisServer
from tests.support.service import eventually
from tests.support.site import PROSE

SEED = int(os.environ.get("CHAOS_SEED", 1))
KILLS = ["worker", "server", "redis"] * int(os.environ.get("CHAOS_ROUNDS", 2))
SETTINGS = {"lease_ms": 1_500, "store": {"host_rate": 0, "max_attempts": 4, "retry_min_ms": 100, "retry_max_ms": 300}}
QUICK = {"STILLFRAME_BACKOFF_MIN_MS": "50", "STILLFRAME_BACKOFF_MAX_MS": "300", "STILLFRAME_CONCURRENCY": "3"}


def acknowledged(workers):
    """The pages of which a server has told a worker that they are stored."""
    lines = (line for worker in workers for line in worker.log().splitlines() if line.endswith("}"))
    return {line["url"] for line in map(json.loads, lines) if line.get("outcome") == "stored"}


async def missing_from(redis, urls):
    async with open_store(merge_config(Config(), {"store": {"redis_url": redis.url}}), upkeep=False) as store:
        return [url for url in urls if (await store.pages.get(page_key(url, "desktop"))).page is None]


async def test_every_accepted_job_ends_rendered_or_visibly_failed_and_no_acknowledged_result_is_lost(tmp_path, site):
    chance, good, broken = random.Random(SEED), [], []

    async def submit(number):
        """As a sitemap's list or as single orders, until a server accepts it."""
        pages = [site.page(PROSE, script=f"show('Of batch {number}')", delay=chance.uniform(0, 0.4)) for _ in range(12)]
        bad = site.page("Broken", status=500)
        path, extra = (
            ("/api/sitemaps", {"name": str(number), "refresh_s": 3e7}) if number % 2 else ("/api/cache/warm", {})
        )
        body, server = {"urls": [bad, *pages], "devices": ["desktop"], **extra}, chance.choice(servers)

        async def accepted():
            with contextlib.suppress(aiohttp.ClientError):
                return (await server.control("POST", path, json=body)).status < 300

        await eventually(accepted)
        good.extend(pages)
        broken.append(bad)

    async def restart_redis():
        done = acknowledged(workers)
        redis.kill()
        await asyncio.sleep(chance.uniform(0, 1))
        # The servers stand still, or a page that Redis had lost could be rendered again before anyone looks.
        frozen = [psutil.Process(server.process.pid) for server in servers]
        with contextlib.ExitStack() as thaw:
            for process in frozen:
                process.suspend()
                thaw.callback(process.resume)
            await asyncio.to_thread(redis.start)
            assert await missing_from(redis, done) == []

    async def settled():
        reply = await servers[0].control("GET", "/api/queue")
        gave_up = await servers[0].control("GET", "/api/queue/failed?limit=1000")
        if reply.status == gave_up.status == 200 and not reply.json()["running"]:
            failed = {job["url"] for job in gave_up.json()["jobs"]}
            return {*await missing_from(redis, good), *broken} <= failed and failed
        return None

    async with contextlib.AsyncExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis", durable=True))
        servers = [hub(tmp_path, "--redis-url", redis.url, settings=SETTINGS) for _ in range(2)]
        flags = [("--server", a.control_url, "--server", b.control_url) for a, b in (servers, servers[::-1])]
        workers = [
            worker_process(server, "worker", *own, env=QUICK) for server, own in zip(servers, flags, strict=True)
        ]
        await asyncio.gather(*map(stack.enter_async_context, [*servers, *workers]))

        for number, victim in enumerate(chance.sample(KILLS, len(KILLS))):
            before = len(acknowledged(workers))
            await submit(number)
            await eventually(lambda before=before: len(acknowledged(workers)) > before)
            await asyncio.sleep(chance.uniform(0, 0.3))
            if victim == "redis":
                await restart_redis()
            elif victim == "server":
                await (server := chance.choice(servers)).kill()
                await server.start()
            else:
                await (worker := chance.choice(workers)).end(signal.SIGKILL)
                await worker.start()

        failed = await eventually(settled, 120)
        assert await missing_from(redis, acknowledged(workers)) == []
        assert len(failed - {*broken}) <= len(good) // 10, "giving up must be the exception"
        for url in {*good} - failed:
            reply = await chance.choice(servers).get(url)
            assert (reply.cache, "Of batch" in reply.text) == ("hit", True)
        assert (await api(servers[1], "/api/queue"))["gave_up"] == len(failed)
        assert not any("Traceback" in member.log() for member in (*servers, *workers))
