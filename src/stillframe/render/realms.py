"""Workers and subframes. Each has a clock of its own, and may still be working towards the page's content."""

import asyncio
import time
from dataclasses import dataclass

from stillframe.browser.cdp import Json, Listener, Session
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.errors import StillframeError
from stillframe.render.agent import invocation, worker_script
from stillframe.render.traffic import Traffic

AUTO_ATTACH: Json = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
WATCH_NETWORK: Json = {"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 262_144}

_WORKER_START_S = 3.0


@dataclass(slots=True)
class _Realm:
    session: Session
    context: int | None
    activity: int = -1


class Realms:
    def __init__(self, tab: Tab, config: Config, traffic: Traffic) -> None:
        self._tab = tab
        self._config = config
        self._traffic = traffic
        self._realms: dict[object, _Realm] = {}
        self._workers_met = 0
        self._workers_due = 0.0
        self._events = -1
        self._frames_watched = False
        self._frames_left_s = config.settle.third_party_ms / 1000

    def listeners(self) -> dict[str, Listener]:
        return {
            "Target.attachedToTarget": self._attached,
            "Page.frameAttached": self._watch_frames,
            "Runtime.executionContextCreated": self._context_created,
            "Runtime.executionContextDestroyed": lambda event: self._forget(event["executionContextId"]),
        }

    @property
    def exist(self) -> bool:
        return bool(self._realms)

    def are_starting(self, workers: int) -> bool:
        """Whether the page has made workers that have not shown up yet."""
        if workers <= self._workers_met or self._events != self._traffic.events:
            self._events, self._workers_due = self._traffic.events, time.monotonic() + _WORKER_START_S
        return workers > self._workers_met and time.monotonic() < self._workers_due

    async def step(self, *, calm: bool) -> bool:
        """Move each realm on. True if all are done and none has stirred since the last time."""
        if not self._realms:
            return True
        started = time.monotonic()
        realms = {key: realm for key, realm in self._realms.items() if not realm.context or self._frames_left_s > 0}
        results = await asyncio.gather(*(self._step(key, realm, calm) for key, realm in realms.items()))
        self._frames_left_s -= time.monotonic() - started
        return all(results)

    def close(self) -> None:
        if self._frames_watched:
            self._tab.session.send("Runtime.disable")

    async def _step(self, key: object, realm: _Realm, calm: bool) -> bool:
        params: Json = {"expression": invocation("step", {"idle": True, "calm": calm, "abandon": calm})}
        params |= {"awaitPromise": True, "returnByValue": True}
        if realm.context:
            params["contextId"] = realm.context
        patience_ms = self._config.settle.third_party_ms if realm.context else self._config.settle.long_poll_ms
        try:
            report = (await realm.session.call("Runtime.evaluate", params, patience_ms / 1000))["result"]["value"]
            stirred, realm.activity = report["activity"] != realm.activity, report["activity"]
        except (StillframeError, KeyError):
            self._forget(key)  # It has ended, or it computes for good. Either way the page is not lost.
            return False
        return bool(report["done"]) and not stirred

    def _attached(self, event: Json) -> None:
        # What runs outside the page's own thread could write to storage after a wipe.
        self._tab.reusable = False
        session = self._tab.browser.connection.session(event["sessionId"])
        if event["targetInfo"]["type"] == "worker":
            session.listeners = self._traffic.listeners() | {
                "Debugger.paused": lambda event: self._equip(session),
                "Target.attachedToTarget": self._attached,
                "Target.detachedFromTarget": self._tab.browser.target_detached,
            }
            session.send("Network.enable", WATCH_NETWORK)
            session.send("Target.setAutoAttach", AUTO_ATTACH)
            # While it waits for us, a worker lacks most of its globals. They are there just before its first script.
            session.send("Debugger.enable")
            session.send("Debugger.setInstrumentationBreakpoint", {"instrumentation": "beforeScriptExecution"})
            self._traffic.forget(event["targetInfo"]["targetId"])
        self._tab.adopt(session)
        session.send("Runtime.runIfWaitingForDebugger")

    def _equip(self, worker: Session) -> None:
        worker.send("Runtime.evaluate", {"expression": worker_script(self._config), "disableBreaks": True})
        worker.send("Debugger.disable")
        self._realms[worker.id] = _Realm(worker, None)
        self._workers_met += 1

    def _watch_frames(self, event: Json) -> None:
        # The Runtime domain makes every console message and exception dearer, so it waits for the first subframe.
        if not self._frames_watched:
            self._frames_watched = True
            self._tab.session.send("Runtime.enable")

    def _context_created(self, event: Json) -> None:
        context = event["context"]
        about = context.get("auxData", {})
        if about.get("isDefault") and about.get("frameId") != self._tab.frame_id:
            self._realms[context["id"]] = _Realm(self._tab.session, context["id"])

    def _forget(self, key: object) -> None:
        self._realms.pop(key, None)
