"""Measure the audit: many pages at once, large pages, and false findings.

together   20 corpus pages in one audit, against the same audit with a concurrency of 1
scale      wall time, and the whole machine's processor time, of auditing a page of 2,000 elements and one of 20,000
quiet      findings on the 40 corpus app pages and on pages with carousels, clocks and random picks; all are false
"""

import argparse
import asyncio
import contextlib
import json
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from stillframe.audit import Report, audit
from stillframe.config.audit import AuditSettings
from tests.audit.pages import restless_pages
from tests.corpus.build import built
from tests.corpus.origin import Origin
from tests.support.site import SETTINGS, Site


@contextlib.contextmanager
def app_pages() -> Iterator[list[str]]:
    folder = built("apps")
    with Origin(folder, 0, spa=True) as origin:
        origin.daemon_threads = True
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        cases = json.loads((folder / "cases.json").read_text())
        yield [f"http://127.0.0.1:{origin.server_port}{case['path']}" for case in cases]
        origin.shutdown()


async def timed(urls: list[str], device: str = "desktop", **settings: Any) -> tuple[Report, float]:
    started = time.perf_counter()
    report = await audit(urls, config={**SETTINGS, "audit": settings}, devices=device, fix=False)
    return report, time.perf_counter() - started


async def together(arguments: argparse.Namespace) -> None:
    with app_pages() as urls:
        _, at_once = await timed(urls[::2], watch_ms=arguments.watch_ms)
        print(f"20 pages at once: {at_once:.1f} s")
        _, in_turn = await timed(urls[::2], watch_ms=arguments.watch_ms, concurrency=1)
        print(f"One by one: {in_turn:.1f} s. Ratio {at_once / in_turn:.2f}")


async def scale(arguments: argparse.Namespace) -> None:
    script = """main.innerHTML = Array.from({length: %d}, (_, n) => `<article><h2>Product ${n}</h2>
      <p>About <b>number ${n}</b> and <a href="/p/${n}">its page</a></p><ul><li>Size ${n}<li>In stock</ul>
      <svg width=9 height=9><path d="M0 0h9v${n %% 9 + 1}z"/></svg></article>`).join('')"""
    print(f"{'elements':>9} {'wall s':>7} {'CPU s':>6} {'findings':>9}")
    async with Site() as site:
        for elements in (10, 2_000, 20_000):
            url = site.page("<main id=main></main>", script=script % (elements // 10))
            before = psutil.cpu_times()
            report, wall_s = await timed([url], watch_ms=arguments.watch_ms)
            after = psutil.cpu_times()
            busy_s = after.user + after.system - before.user - before.system
            print(f"{elements:9} {wall_s:7.1f} {busy_s:6.1f} {len(report.findings):9}")


async def quiet(arguments: argparse.Namespace) -> None:
    async with Site() as site:
        with app_pages() as urls:
            urls = [*restless_pages(site, arguments.watch_ms).values(), *urls]
            for run in range(1, arguments.runs + 1):
                report, wall_s = await timed(urls, arguments.device, watch_ms=arguments.watch_ms)
                print(f"Run {run}: {len(report.findings)} findings on {len(report.pages)} pages, {wall_s:.0f} s")
                for page in report.pages:
                    for finding in page.findings:
                        print(f"  {page.url}: {finding.kind} {finding.examples[:3]}")


if __name__ == "__main__":
    measures = {"together": together, "scale": scale, "quiet": quiet}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.audit", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--watch-ms", type=int, default=AuditSettings().watch_ms, help="default %(default)s")
    parser.add_argument("--runs", type=int, default=5, help="of quiet; default %(default)s")
    parser.add_argument("--device", default="desktop", help="of quiet; default %(default)s")
    given = parser.parse_args()
    asyncio.run(measures[given.measure](given))
