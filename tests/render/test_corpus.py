"""Every page of the corpus, with default settings."""

import asyncio
import contextlib
import json
import threading
from pathlib import Path

import pytest

from tests.corpus import check
from tests.corpus.build import built
from tests.corpus.origin import Origin
from tests.support.service import Service

CORPUS = Path(check.__file__).parent
SERVICE_ONLY = {"tracking-parameters"}
pytestmark = pytest.mark.timeout(600)


@contextlib.contextmanager
def serving(folder, spa=False):
    with Origin(folder, 0, spa=spa) as origin:
        origin.daemon_threads = True
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{origin.server_port}"
        finally:
            origin.shutdown()


def cases_in(folder):
    return json.loads((folder / "cases.json").read_text(encoding="utf-8"))


async def faults_of(renderer, origin, cases, at_once):
    turns = asyncio.Semaphore(at_once)

    async def faults(case):
        async with turns:
            if "before" in case:
                assert (await renderer.render(origin + case["before"])).status == 200
            snapshot = await renderer.render(origin + case["path"], device=case.get("device"))
        late = ["it ran into the deadline" for cause in snapshot.causes if cause.kind == "deadline"]
        return late + check.judge(case, check.Reply(snapshot.status, snapshot.redirect or "", snapshot.body))

    found = await asyncio.gather(*map(faults, cases))
    return {case["name"]: faults for case, faults in zip(cases, found, strict=True) if faults}


async def test_the_basic_pages_through_the_server(tmp_path):
    extra = [case for case in cases_in(CORPUS / "hard") if case["name"] in SERVICE_ONLY]
    faults = {}
    async with Service(tmp_path) as service:
        for folder, cases in (("pages", cases_in(CORPUS / "pages")), ("hard", extra)):
            with serving(CORPUS / folder) as origin:
                for case in cases:
                    untimed = case | {"max_seconds": float("inf")}
                    faults[case["name"]] = (await asyncio.to_thread(check.run, untimed, origin, service.url))[1]
    assert len(faults) == 39
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.parametrize("kind", sorted({case["kind"] for case in cases_in(CORPUS / "hard")}))
async def test_hard_pages(renderer, kind):
    cases = [case for case in cases_in(CORPUS / "hard") if case["kind"] == kind and case["name"] not in SERVICE_ONLY]
    with serving(CORPUS / "hard") as origin:
        # One at a time, a page gets the very tab that the page before it wrote to.
        assert await faults_of(renderer, origin, cases, 1 if kind == "isolation" else 4) == {}


@pytest.mark.parametrize("suite", ["apps", "frameworks"])
async def test_real_apps(renderer, suite):
    site = await asyncio.to_thread(built, suite)
    with serving(site, spa=True) as origin:
        assert await faults_of(renderer, origin, cases_in(site), 4) == {}
