"""Audits of single pages. They run in the background, and every instance can show the result."""

import asyncio
import contextlib
import logging
import zlib
from typing import Literal

import msgspec
from msgspec import Struct

from stillframe.config import Config
from stillframe.errors import Overloaded, StillframeError, StoreError, UsageError
from stillframe.net.policy import Policy
from stillframe.store import Store
from stillframe.urls import redacted

log = logging.getLogger(__name__)

_SLOTS = 1_024
_KEPT_S = 7 * 86_400
_LIMIT_S = 300
_MOST_EXAMPLES = 5
_MAX_TEXT = 300
_MAX_FIX = 20_000


class Gap(Struct, kw_only=True):
    kind: str
    severity: str
    title: str
    meaning: str
    count: int
    examples: list[str]


class AuditInfo(Struct, kw_only=True):
    key: str
    state: Literal["running", "done", "failed"]
    started_at: float
    findings: list[Gap] = []
    notes: list[str] = []
    suggested_config: str | None = None
    error: str | None = None


class Audits:
    """An audit starts browsers of its own, so a process runs one at a time."""

    def __init__(self, store: Store, config: Config, policy: Policy) -> None:
        self._store = store
        self._config = config
        self._policy = policy
        self._running: asyncio.Task[None] | None = None

    async def get(self, key: str) -> AuditInfo | None:
        stored = await self._store.values.get("audits", _slot(key))
        return msgspec.convert(stored, AuditInfo) if stored and stored["key"] == key else None

    async def start(self, key: str, url: str, device: str | None) -> AuditInfo:
        self._policy.check_page(url)
        if self._config.concurrency == 0:
            raise UsageError(f"this server has no browser; run `stillframe audit {redacted(url)}` where there is one")
        if (info := await self.get(key)) and info.state == "running":
            return info
        if self._running and not self._running.done():
            raise Overloaded("another page is being audited; try again in a minute")
        info, noted = AuditInfo(key=key, state="running", started_at=self._store.now()), asyncio.Event()
        self._running = asyncio.create_task(self._run(info, url, device, noted))
        try:
            await self._put(info, _LIMIT_S)  # If this process is killed, the audit is soon forgotten.
        finally:
            noted.set()
        return info

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def _run(self, info: AuditInfo, url: str, device: str | None, noted: asyncio.Event) -> None:
        ended = msgspec.structs.replace(info, state="failed", error="the server was stopped meanwhile")
        try:
            await noted.wait()
            async with asyncio.timeout(_LIMIT_S):
                ended = await self._audit(info, url, device)
        except TimeoutError:
            ended.error = f"it did not end within {_LIMIT_S} s"
        except StillframeError as error:
            ended.error = str(error)[:2_000]
        except Exception:
            log.exception("Auditing %s failed unexpectedly", redacted(url))
            ended.error = "it failed unexpectedly; the log says why"
        finally:
            with contextlib.suppress(StoreError):
                await self._put(ended, _KEPT_S)

    async def _audit(self, info: AuditInfo, url: str, device: str | None) -> AuditInfo:
        from stillframe.audit import audit, wording

        # A stranger may have put this URL into the cache, so its host gets no more trust than it had then.
        report = await audit(url, config=self._config, devices=[device] if device else [], trust_urls=False)
        notes, fix = [*report.notes, *report.pages[0].notes, wording.raw_verdict(report)], None
        if report.suggestion:
            notes.append(wording.fix_verdict(report.suggestion))
            fix = wording.fix_toml(report.suggestion)
        gaps = [
            Gap(
                kind=each.kind,
                severity=each.severity,
                title=each.title,
                meaning=each.meaning,
                count=each.count,
                examples=[_short(example) for example in each.examples[:_MOST_EXAMPLES]],
            )
            for each in report.findings
        ]
        return msgspec.structs.replace(
            info,
            state="done",
            findings=gaps,
            notes=[_short(note) for note in notes if note],
            suggested_config=fix if fix and len(fix) <= _MAX_FIX else None,
        )

    async def _put(self, info: AuditInfo, ttl_s: float) -> None:
        await self._store.values.set("audits", _slot(info.key), msgspec.to_builtins(info), ttl_s=ttl_s)


def _short(text: str) -> str:
    return text[:_MAX_TEXT].encode(errors="replace").decode()


def _slot(key: str) -> str:
    return str(zlib.crc32(key.encode()) % _SLOTS)
