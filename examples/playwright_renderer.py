"""A renderer of your own for a Stillframe server, on Playwright. It follows docs/worker-protocol.md.

pip install playwright && playwright install chromium    # or set CHROME_PATH
STILLFRAME_TOKEN=... python examples/playwright_renderer.py http://127.0.0.1:9926
"""

import base64
import gzip
import json
import os
import socket
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from playwright.sync_api import Browser, Error, sync_playwright

SERVER = sys.argv[1]
LOGIN = {
    "Authorization": "Basic " + base64.b64encode(f"renderer:{os.environ['STILLFRAME_TOKEN']}".encode()).decode(),
    "x-worker-id": os.environ.get("WORKER_ID", f"{socket.gethostname()}-{os.getpid()}"),
}
DEVICES = {"mobile": {"viewport": {"width": 390, "height": 844}, "is_mobile": True}}
RELAYED = ("cache-control", "retry-after", "x-robots-tag")
STRIP_SCRIPTS = "document.querySelectorAll('script:not([type$=json])').forEach((script) => script.remove())"


def post(path: str, body: bytes, headers: dict[str, str]) -> bytes:
    with urlopen(Request(SERVER + path, body, LOGIN | headers), timeout=30) as reply:
        return reply.read()


def operate(**operation: object) -> bytes:
    return post("/render_jobs", json.dumps(operation).encode(), {"Content-Type": "application/json"})


def render(browser: Browser, job: dict) -> tuple[bytes, dict[str, str]]:
    headers = {**job["headers"], "X-Prerender": "1"}
    with browser.new_context(extra_http_headers=headers, **DEVICES.get(job["deviceType"], {})) as context:
        page = context.new_page()
        response = page.goto(job["url"], wait_until="networkidle")
        page.evaluate(STRIP_SCRIPTS)
        result = {f"x-origin-header-{name}": value for name, value in response.headers.items() if name in RELAYED}
        result["x-origin-status"] = str(response.status)
        first = response.request
        while first.redirected_from:
            first = first.redirected_from
        if first != response.request:
            result |= {"x-redirect-to": response.url, "x-redirect-status": str(first.response().status)}
        return gzip.compress(page.content().encode()), result


def work(browser: Browser) -> None:
    jobs = json.loads(operate(op="claim-jobs", limit=1))
    for job in jobs:
        try:
            body, headers = render(browser, job)
        except Error as error:
            print(f"{job['url']}: {error.message}", file=sys.stderr)
            body, headers = b"", {}  # Without a status, it reports a failure.
        post("/render_jobs/result", body, {"x-job-id": str(job["id"]), "Content-Type": "text/html", **headers})
    if not jobs:
        time.sleep(0.5)


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=os.environ.get("CHROME_PATH"))
    operate(op="register-worker")
    while chromium.is_connected():
        try:
            work(chromium)
        except OSError as error:
            print(error.read().decode() if isinstance(error, HTTPError) else error, file=sys.stderr)
            time.sleep(1)
