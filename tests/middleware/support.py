"""A stand-in for the snapshot port, and the servers that the ways in run on."""

import asyncio
import contextlib
import gzip
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil
import uvicorn
from aiohttp import web
from yarl import URL

from tests.support.service import Reply, eventually
from tests.support.site import Site

ROOT = Path(__file__).resolve().parents[2]
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
CHROME = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"
BOT, PERSON = {"User-Agent": GOOGLEBOT}, {"User-Agent": CHROME}

NOT_FOR_SNAPSHOTS = {
    "a person": ("GET", "/page", PERSON),
    "a post": ("POST", "/page", BOT),
    "a render, by its header": ("GET", "/page", BOT | {"X-Prerender": "1"}),
    "a render, by its user agent": ("GET", "/page", {"User-Agent": f"{GOOGLEBOT} Prerender (+https://github.com)"}),
    "a render of an escaped fragment": ("GET", "/page?_escaped_fragment_=", PERSON | {"X-Prerender": "1"}),
    "a password": ("GET", "/page", BOT | {"Authorization": "Basic YTpi"}),
    "a cookie": ("GET", "/page", BOT | {"Cookie": "session=1"}),
    "a script": ("GET", "/app.js?v=2", BOT),
    "an image": ("GET", "/LOGO.PNG", BOT),
    "robots.txt": ("GET", "/robots.txt", BOT),
    "a well-known file": ("GET", "/.well-known/apple-app-site-association", BOT),
    "a script's request for data": ("GET", "/api/items", BOT | {"Accept": "application/json, text/plain, */*"}),
    "a script's fetch": ("GET", "/api/items", BOT | {"Sec-Fetch-Dest": "empty"}),
}


class Asked(NamedTuple):
    url: str
    headers: dict


class FakeService(Site):
    """Answers `GET /<url>` with `snapshot of <url>`, unless the URL's last part is one of these:

    status-N    a snapshot with that status       error-N     the service's own error
    pending     a render that is not done yet     held        nothing until `release` is set
    data        JSON                              foreign     a 502 from something that is not Stillframe
    """

    def __init__(self, **options):
        super().__init__(**options)
        self.asked = []
        self.release = asyncio.Event()

    async def answer(self, url, headers):
        self.asked.append(Asked(url, headers))
        name, _, number = url.rpartition("/")[2].partition("-")
        own = {"x-stillframe": "1", "content-type": "text/html; charset=utf-8", "cache-control": "private, no-cache"}
        if name == "held" and headers["prefer"] != "wait=0":
            await self.release.wait()
        elif name in ("error", "pending", "held"):
            return int(number or 503), own | {"x-stillframe-error": "render" if number else "pending"}, b"service error"
        if name == "foreign":
            return 502, {"content-type": "text/html"}, b"bad gateway"
        if name == "data":
            return 200, own | {"content-type": "application/json"}, b"{}"
        status, body = int(number) if name == "status" else 200, f"snapshot of {url} é".encode()
        own["etag"] = '"one"'
        if headers.get("if-none-match") == '"one"':
            return 304, own, b""
        if status in (301, 302):
            own["location"] = "https://elsewhere.test/new"
        if "gzip" in headers.get("accept-encoding", ""):
            return status, own | {"content-encoding": "gzip"}, gzip.compress(body)
        return status, own, body

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        status, headers, body = await self.answer(request.raw_path[1:], headers)
        return web.Response(status=status, headers=headers, body=body)


async def visit(base, target="/", headers=BOT, method="GET", **options):
    async with (
        aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"]) as session,
        session.request(
            method, URL(base + target, encoded=True), headers=headers, allow_redirects=False, **options
        ) as reply,
    ):
        return Reply(reply.status, {name.lower(): value for name, value in reply.headers.items()}, await reply.read())


@contextlib.asynccontextmanager
async def serving(app, listener=None):
    """An ASGI app on uvicorn in this process; yields its URL."""
    plain = {"proxy_headers": False, "server_header": False, "date_header": False}
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1, **plain))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    with listener or socket.create_server(("127.0.0.1", 0)) as sock:
        await server.startup([sock])
        try:
            yield f"http://127.0.0.1:{sock.getsockname()[1]}"
        finally:
            await server.shutdown()


@contextlib.asynccontextmanager
async def running(port, *command, **env):
    """A server in a process of its own; yields its URL once the port is open."""
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *map(str, command), cwd=ROOT, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )

        def listens():
            assert process.returncode is None, os.pread(log.fileno(), 100_000, 0).decode()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            await eventually(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                leader = psutil.Process(process.pid)
                leader.suspend()  # Or it would replace its workers.
                for member in [*leader.children(recursive=True), leader]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            await process.wait()


def nginx(folder, port, http):
    """nginx with `http` as the contents of its http block."""
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n{http}\n}}"
    (folder / "nginx.conf").write_text(main)
    return running(port, "nginx", "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf")


def framework(app, port, options, *flags):
    """One of the sites in apps.py: on gunicorn if it is WSGI, where the default is one synchronous worker."""
    if app in ("flask_site", "django_wsgi"):
        command = ["gunicorn", f"--bind=127.0.0.1:{port}", "--no-control-socket", f"tests.middleware.apps:{app}()"]
    else:
        command = ["uvicorn", f"--port={port}", "--factory", f"tests.middleware.apps:{app}"]
    return running(port, sys.executable, "-m", *command, *flags, OPTIONS=json.dumps(options))


def nginx_recipe(folder, port, site_port, service_port, token=""):
    """deploy/nginx.conf with only the lines marked EDIT changed."""
    edits = {
        "127.0.0.1:3000": f"127.0.0.1:{site_port}",
        "127.0.0.1:8000": f"127.0.0.1:{service_port}",
        "shop.example https://shop.example": f"127.0.0.1 http://127.0.0.1:{port}",
        "listen 80": f"listen 127.0.0.1:{port}",
        'Token ""': f'Token "{token}"',
    }
    lines = (ROOT / "deploy/nginx.conf").read_text().splitlines()
    for old, new in edits.items():
        [number] = [number for number, line in enumerate(lines) if old in line and "# EDIT" in line]
        lines[number] = lines[number].replace(old, new)
    return nginx(folder, port, "\n".join(lines))


def worker_recipe(folder, port, site_port, service_port, token=""):
    env = {"STILLFRAME_URL": f"http://127.0.0.1:{service_port}/", "STILLFRAME_TOKEN": token}
    env["STILLFRAME_SITES"] = f"https://shop.test, http://127.0.0.1:{port}"
    return running(port, "node", "tests/middleware/edge.mjs", port, f"http://127.0.0.1:{site_port}", **env)
