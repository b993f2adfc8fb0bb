"""Run Stillframe and npm's prerender, one after the other, under the same load and with the same browser.

The method is that of benchmarks.load. The origin and the clients run on this machine too: they count towards how
busy the cores are, but not towards a service's CPU or memory.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from pathlib import Path

from benchmarks import report, servers
from benchmarks.load import Result, measure, read_cases
from stillframe.browser.find import find_browser
from stillframe.errors import LaunchError
from tests.corpus.build import SUITES, BuildError, built

SERVICES = ("stillframe", "prerender")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("--latency-ms", type=float, default=20, help="added to every origin response (default 20)")
    parser.add_argument("--clients", type=positive, default=8, help="simultaneous requests (default 8)")
    parser.add_argument("--rounds", type=positive, default=2, help="passes over the cases for throughput (default 2)")
    parser.add_argument("--suite", choices=SUITES, default="apps")
    parser.add_argument("--kind", help="only the cases of this kind")
    parser.add_argument("--only", choices=SERVICES)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


def run(args: argparse.Namespace, browser: Path) -> dict[str, Result]:
    site = built(args.suite)
    cases = read_cases(site / "cases.json", args.kind)
    results = {}
    with servers.origin(site, args.latency_ms) as origin:
        services = {"stillframe": servers.stillframe(browser), "prerender": servers.prerender(browser, origin.url)}
        for name in [args.only] if args.only else SERVICES:
            print(f"Measuring {name} on {len(cases)} pages with {browser}", file=sys.stderr)
            with services[name] as service:
                results[name] = measure(cases, origin.url, service.url, service.pid, args.clients, args.rounds)
    return results


def main() -> None:
    args = arguments()
    # The servers have sessions of their own, so they stop only if this process unwinds.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        browser = find_browser(os.environ.get("CHROME_PATH"))
        results = run(args, browser)
    except (BuildError, LaunchError, servers.StartError) as error:
        sys.exit(str(error))
    print(report.table(results))
    ratios = {} if args.only else report.ratios(results["stillframe"], results["prerender"])
    if ratios:
        print(f"\n{report.comparison(ratios)}")
    if args.json:
        settings = {name: getattr(args, name) for name in ("suite", "kind", "latency_ms", "clients", "rounds")}
        document = {"settings": settings, "browser": str(browser), "results": results, "ratios": ratios}
        args.json.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
