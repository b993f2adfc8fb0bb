"""The parts of one serving process, opened and closed together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from stillframe.config import Config
from stillframe.fleet.log import Log
from stillframe.fleet.metrics import Metrics
from stillframe.fleet.queue import Queue
from stillframe.fleet.worker import Worker
from stillframe.render.renderer import Renderer
from stillframe.service.access import Access
from stillframe.service.audits import Audits
from stillframe.service.cache import Cache
from stillframe.service.fleet import Fleet
from stillframe.service.health import BrowserLight, Checkup
from stillframe.service.manage import Manager
from stillframe.service.recorder import Recorder
from stillframe.store import Store, open_store


@dataclass(frozen=True, slots=True)
class Core:
    config: Config
    log: Log
    store: Store
    renderer: Renderer
    queue: Queue
    worker: Worker
    cache: Cache
    manager: Manager
    access: Access
    checkup: Checkup
    fleet: Fleet
    recorder: Recorder
    audits: Audits


@contextlib.asynccontextmanager
async def open_core(
    config: Config, log: Log, light: BrowserLight | None, metrics: Metrics, *, claims: bool
) -> AsyncIterator[Core]:
    """A process that `claims` jobs keeps a browser running. Another starts one only if it must render by itself."""
    async with contextlib.AsyncExitStack() as stack:
        renderer = await stack.enter_async_context(Renderer(config, trust_urls=False))
        store = await stack.enter_async_context(open_store(config))
        recorder = Recorder(store, log, metrics, config)
        stack.push_async_callback(asyncio.wait, [asyncio.create_task(recorder.run())])
        stack.callback(recorder.close)
        stack.push_async_callback((audits := Audits(store, config, renderer.policy)).close)
        queue = Queue(store, config)
        worker = Worker(renderer, queue, log)
        cache = Cache(store, queue, worker, renderer, claims=claims)
        manager = Manager(store, queue, config, renderer.policy)
        checkup = Checkup(store, queue.outage, renderer if claims else None, light)
        if claims and light:
            await renderer.start()
            light.switch(True)
            worker.start_claiming()
        stack.push_async_callback(worker.close)
        stack.push_async_callback(cache.close)
        stack.push_async_callback(manager.close)
        stack.callback(asyncio.create_task(checkup.watch()).cancel)
        fleet = Fleet(store, queue, renderer, log)
        stack.push_async_callback(asyncio.wait, [running := asyncio.create_task(fleet.run())])
        stack.callback(running.cancel)
        yield Core(
            config,
            log,
            store,
            renderer,
            queue,
            worker,
            cache,
            manager,
            Access(config),
            checkup,
            fleet,
            recorder,
            audits,
        )
