"""The control port's calls for `stillframe worker`."""

import asyncio
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stillframe.errors import UsageError
from stillframe.fleet import wire
from stillframe.fleet.dispatch import Caller
from stillframe.fleet.keys import Payload
from stillframe.fleet.results import Failed
from stillframe.service.api import address_of, body_of
from stillframe.service.core import Core
from stillframe.store import Job
from stillframe.store.core import together
from stillframe.store.records import MAX_BODY_BYTES

MAX_UPLOAD_BYTES = MAX_BODY_BYTES + (16 << 20)

_C = TypeVar("_C", bound=wire.Call)


class WorkApi:
    def __init__(self, core: Core) -> None:
        self._dispatcher = core.fleet.dispatcher
        self._closing = core.fleet.closing
        self._queue = core.queue
        calls = (self.claim, self.finish, self.renew, self.hello, self.leave)
        self.routes = [Route(f"{wire.PREFIX}/{call.__name__}", call, methods=["POST"]) for call in calls]

    async def hello(self, request: Request) -> Response:
        await _read(request, wire.Call)
        return _packed(wire.Welcome(lease_s=self._queue.lease_s, look=self._queue.look))

    async def claim(self, request: Request) -> Response:
        caller, claim = await _read(request, wire.Claim)
        jobs = await self._dispatcher.claim(caller, claim.limit)
        if not jobs and claim.wait_s:
            jobs = await self._long_poll(request, caller, claim)
        return _packed(wire.Claimed(lease_s=self._queue.lease_s, look=self._queue.look, jobs=list(jobs)))

    async def renew(self, request: Request) -> Response:
        caller, renewal = await _read(request, wire.Renew)
        await self._dispatcher.renew(caller, renewal.jobs)
        return _packed(None)

    async def finish(self, request: Request) -> Response:
        caller, finish = await _read(request, wire.Finish)
        return _packed(await together(self._finish(caller, report) for report in finish.reports))

    async def leave(self, request: Request) -> Response:
        await self._dispatcher.leave((await _read(request, wire.Call))[0])
        return _packed(None)

    async def _finish(self, caller: Caller, report: wire.Report) -> str:
        """A result that cannot be stored fails its own job, and not the others that came with it."""
        if (result := report.rendered or report.failed) is None:
            raise UsageError("a report has no result")
        try:
            Payload.read(report.job.payload)
        except msgspec.ValidationError as error:
            raise UsageError(f"a report's job is not as it was handed out: {error}") from None
        try:
            return await self._dispatcher.finish(caller, report.job, result)
        except UsageError as error:
            return await self._dispatcher.finish(caller, report.job, Failed(code="unstorable", message=str(error)))

    async def _long_poll(self, request: Request, caller: Caller, claim: wire.Claim) -> Sequence[Job]:
        """It ends when the worker hangs up. Otherwise a dead worker would be given the next urgent job."""
        claiming = asyncio.create_task(self._dispatcher.claim(caller, claim.limit, claim.wait_s))
        waits = [claiming, asyncio.ensure_future(request.receive()), asyncio.create_task(self._closing.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            return claiming.result() if claiming.done() else []
        finally:
            for wait in waits:
                wait.cancel()


async def _read(request: Request, kind: type[_C]) -> tuple[Caller, _C]:
    try:
        call = msgspec.msgpack.decode(await body_of(request, MAX_UPLOAD_BYTES), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"this is not a call of a Stillframe worker of this version: {error}") from None
    return Caller(call.worker, "stillframe", address_of(request)), call


def _packed(data: object) -> Response:
    return Response(msgspec.msgpack.encode(data), media_type=wire.CONTENT_TYPE)
