"""What the fleet's tests share: a server without a browser, and workers played by hand."""

import asyncio
import base64
import contextlib
import gzip
import json
import signal
import subprocess
import sys

import psutil

from tests.support.service import TOKEN, Service, eventually
from tests.support.site import PROSE

LIFTED = {"store": {"host_rate": 0}}


def hub(folder, *flags, settings=LIFTED, **options):
    return Service(folder, "--concurrency", "0", *flags, settings=settings, **options)


def login(worker="w1", password=TOKEN):
    return {"Authorization": f"Basic {base64.b64encode(f'harper:{password}'.encode()).decode()}", "x-worker-id": worker}


def html(text="Hello", head=""):
    return f"<!doctype html><html><head><title>{text}</title>{head}</head><body><h1>{text}</h1>{PROSE}</body></html>"


def urlset(*entries):
    """Each entry is a URL, or a URL and its lastmod."""
    rows = (f"<loc>{e}</loc>" if isinstance(e, str) else f"<loc>{e[0]}</loc><lastmod>{e[1]}</lastmod>" for e in entries)
    body = "".join(f"<url>{row}</url>" for row in rows)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{body}</urlset>'


async def api(service, path, **body):
    reply = await (service.control("POST", path, json=body) if body else service.control("GET", path))
    assert reply.status < 300, reply.text
    return reply.json()


async def add_list(service, urls, name="list", **options):
    return await api(service, "/api/sitemaps", name=name, urls=urls, **{"devices": ["desktop"], **options})


async def sitemap_when(service, name, check, limit_s=60):
    async def found():
        return next(
            (s for s in (await api(service, "/api/sitemaps"))["sitemaps"] if s["name"] == name and check(s)), None
        )

    return await eventually(found, limit_s)


async def status_when(service, check):
    async def found():
        return status if check(status := await api(service, "/api/status")) else None

    return await eventually(found)


async def claim(service, limit=25, worker="w1"):
    reply = await service.control("POST", "/render_queue/claim", json={"limit": limit}, headers=login(worker))
    assert reply.status == 200, reply.text
    return reply.json()


async def hand_in(service, job, text="Hello", *, worker="w1", content=None, **fields):
    """As Harper's browser does. With no `text`, there is no content."""
    content = content or (gzip.compress(html(text).encode()) if text else b"")
    usual = {"statusCode": 200, "headers": {"content-encoding": "gzip"}, "outcome": "rendered"} if content else {}
    head = json.dumps({"id": job["id"], "url": job["url"], "headers": {}, **usual, **fields}).encode()
    headers = {**login(worker), "content-type": "application/octet-stream", "x-metadata-size": str(len(head))}
    return await service.control("POST", "/render_queue/job_result", data=head + content, headers=headers)


async def operate(service, op, worker="w1", **fields):
    return await service.control("POST", "/render_jobs", json={"op": op, **fields}, headers=login(worker))


async def stillframe(service, *arguments, env=None, stdin=b""):
    """Runs a command as a user on the server's machine would. Returns its exit code, stdout and stderr."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    merged = {name: value for name, value in (service.env | (env or {})).items() if value is not None}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "stillframe", *arguments, env=merged, **streams
    )
    out, err = await process.communicate(stdin)
    return process.returncode, out.decode(), err.decode()


class Process:
    """A worker, or any other Python program, with its output in a file."""

    def __init__(self, log, *arguments, env):
        self._log, self._arguments, self._env = log, arguments, env

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *exc_info):
        await self.end(signal.SIGKILL)

    async def start(self):
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = await asyncio.create_subprocess_exec(
                sys.executable, *self._arguments, env=self._env, **streams
            )
        return self

    async def end(self, number):
        family = []
        if self.process.returncode is None:
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                family = psutil.Process(self.process.pid).children(recursive=True)
                self.process.send_signal(number)
        code = await self.process.wait()
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        return code

    def log(self):
        return self._log.read_text(errors="replace")


def worker_process(service, name, *flags, env=None):
    flags = flags or ("--server", service.control_url)
    arguments = ("-m", "stillframe", "worker", "--allow", "127.0.0.1", *flags)
    return Process(service.folder / f"{name}.log", *arguments, env=service.env | (env or {}))
