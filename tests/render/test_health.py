"""A broken page is never a good one."""

import asyncio
import itertools

import pytest
from aiohttp import web

from stillframe import Health, Renderer
from stillframe.errors import RenderError, RenderLoop, RenderTimeout
from tests.support.site import PROSE, SETTINGS
from tests.support.sockets import closed_port

QUICK = {"settle": {"long_poll_ms": 600}}
SHORT = {"navigation": {"render_budget_ms": 4000}}


def kinds(snapshot):
    return [cause.kind for cause in snapshot.causes]


async def drop(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ({"status": 404}, "status 404"),
        ({"status": 500}, "status 500"),
        ({"body": drop}, "ERR_EMPTY_RESPONSE"),
        ({"body": "<!doctype html><p>shell", "headers": {"Content-Type": "text/html"}}, "sent HTML"),
    ],
)
@pytest.mark.parametrize("kind", ["", "type=module"])
async def test_a_failed_bundle_degrades_a_full_page_and_leaves_a_shell_unfinished(renderer, site, reply, fault, kind):
    script = f"<script {kind} src='{site.add('/app.js', **reply)}'></script>"
    full, shell = await renderer.render(site.page(PROSE + script)), await renderer.render(site.page(script))
    assert (full.status, full.health, kinds(full)) == (200, Health.DEGRADED, ["script-failed"])
    assert (shell.status, shell.origin_status, shell.health) == (504, 200, Health.UNFINISHED)
    assert f"{site.url}/app.js" in shell.problem()
    assert fault in shell.problem()


async def test_a_bundle_that_fails_its_integrity_check_is_a_failed_script(renderer, site):
    site.add("/app.js", "document.body.append('app')")
    snapshot = await renderer.render(site.page(f"<script src=/app.js integrity='sha256-{'A' * 43}='></script>"))
    assert (snapshot.status, kinds(snapshot)) == (504, ["script-failed"])


@pytest.mark.parametrize("reply", [{"status": 429}, {"status": 500}, {"status": 503}, {"body": drop}])
@pytest.mark.parametrize("call", ["fetch('/api')", "const r = new XMLHttpRequest(); r.open('GET', '/api'); r.send()"])
async def test_failed_data_degrades_a_full_page_and_leaves_a_shell_unfinished(renderer, site, reply, call):
    site.add("/api", **reply)
    full, shell = await renderer.render(site.page(PROSE, script=call)), await renderer.render(site.page(script=call))
    assert (full.status, full.health, kinds(full)) == (200, Health.DEGRADED, ["data-failed"])
    assert (shell.status, shell.health, kinds(shell)) == (504, Health.UNFINISHED, ["data-failed"])


async def test_a_cors_error_counts_only_where_the_api_is_first_party(renderer, site, other_site):
    call = f"fetch('{other_site.add('/api', '{}')}').catch(() => {{}})"
    assert (await renderer.render(site.page(PROSE, script=call))).health is Health.COMPLETE
    shell = await renderer.render(site.page(script=call))
    assert shell.status == 504
    assert "CORS error" in shell.problem()


async def test_the_hosts_of_the_scripts_in_the_html_are_first_party(renderer, site, other_site):
    other_site.add(
        "/sdk.js", f"fetch('{other_site.add('/api', status=500, headers={'Access-Control-Allow-Origin': '*'})}')"
    )
    in_html = await renderer.render(site.page(PROSE + f"<script src='{other_site.url}/sdk.js'></script>"))
    added = f"document.head.append(Object.assign(document.createElement('script'), {{src: '{other_site.url}/sdk.js'}}))"
    assert kinds(in_html) == ["data-failed"]
    assert kinds(await renderer.render(site.page(PROSE, script=added))) == []


@pytest.mark.parametrize("status", [204, 401, 403, 404])
async def test_other_data_statuses_are_answers(renderer, site, status):
    site.add("/me", status=status)
    assert (await renderer.render(site.page(script="fetch('/me').then(() => show('guest'))"))).health is Health.COMPLETE


async def test_a_repeat_that_succeeds_clears_the_failure(renderer, site):
    statuses = itertools.chain([503, 503], itertools.repeat(200))

    async def flaky(request):
        return web.Response(status=next(statuses), text="ok")

    site.add("/api", flaky)
    retry = (
        "(async function go() { (await fetch('/api?_=' + Date.now())).ok ? show('arrived') : setTimeout(go, 4000) })()"
    )
    snapshot = await renderer.render(site.page(script=retry))
    assert (snapshot.health, "arrived" in snapshot.html) == (Health.COMPLETE, True)


async def test_success_of_another_query_to_the_same_endpoint_does_not(renderer, site):
    async def graphql(request):
        return web.Response(status=500 if await request.text() == "price" else 200, text="{}")

    site.add("/graphql", graphql)
    script = "const ask = (body) => fetch('/graphql', {method: 'POST', body}); ask('price').then(() => ask('menu'))"
    assert kinds(await renderer.render(site.page(PROSE, script=script))) == ["data-failed"]


async def test_exceptions_blocked_requests_and_dropped_requests_are_no_cause(renderer, site):
    site.add("/ads.js", status=500)
    site.hang("/slow")
    script = "const c = new AbortController(); fetch('/slow', c).catch(() => {}); c.abort(); show('fine'); missing()"
    url = site.page("<script src=/ads.js></script>", script=script)
    snapshot = await renderer.render(url, config={"block": {"url_patterns": ["/ads"]}})
    assert (snapshot.status, snapshot.health, site.hits("/ads.js")) == (200, Health.COMPLETE, [])


async def test_an_unanswered_request_degrades_a_full_page_and_is_remembered_except_by_a_retry(site):
    site.hang("/poll")
    url = site.page(PROSE, script="fetch('/poll?sid=' + crypto.randomUUID())")
    async with Renderer(SETTINGS | {"settle": {"long_poll_ms": 4000}}) as renderer:
        snapshots = [await renderer.render(url), await renderer.render(url), await renderer.render(url, patient=True)]
    assert [(each.status, kinds(each)) for each in snapshots] == [(200, ["unanswered"])] * 3
    assert [each.explanation.waits[0].ms > 3000 for each in snapshots] == [True, False, True]


async def test_an_unanswered_request_holds_a_thin_page_until_the_deadline(renderer, site):
    site.hang("/api")
    site.add("/late", "x", delay=1.5)
    late = await renderer.render(site.page(script="fetch('/late').then(() => show('late'))"), config=QUICK)
    never = await renderer.render(site.page(script="fetch('/api')"), config=QUICK | SHORT)
    assert (late.health, "late" in late.html) == (Health.COMPLETE, True)
    assert (never.status, kinds(never)) == (504, ["deadline", "unanswered"])


async def test_the_deadline_with_the_text_standing_still_is_degraded(renderer, site):
    site.hang("/api")
    snapshot = await renderer.render(site.page(PROSE, script="fetch('/api')"), config=SHORT)
    assert (snapshot.status, snapshot.health, kinds(snapshot)[0]) == (200, Health.DEGRADED, "deadline")


async def test_the_deadline_with_the_ready_flag_false_is_unfinished(renderer, site):
    snapshot = await renderer.render(site.page(PROSE, script="window.prerenderReady = false"), config=SHORT)
    assert (snapshot.status, snapshot.health, kinds(snapshot)) == (504, Health.UNFINISHED, ["not-ready"])


async def test_the_deadline_with_the_text_still_growing_is_unfinished(renderer, site):
    site.add("/list", "x", delay=0.05)
    script = "(async () => { for (let n = 0; ; n++) show('row ' + await (await fetch('/list?page=' + n)).text()) })()"
    snapshot = await renderer.render(site.page(PROSE, script=script), config=SHORT)
    assert (snapshot.status, kinds(snapshot)[0]) == (504, "still-growing")


async def test_a_refused_api_is_named(renderer, site):
    with closed_port() as port:
        snapshot = await renderer.render(site.page(script=f"fetch('http://127.0.0.1:{port}/api')"))
    assert snapshot.status == 504
    assert "--allow" in snapshot.problem()


async def test_an_origin_that_answers_with_a_snapshot_is_a_loop(renderer, site):
    with pytest.raises(RenderLoop, match="answered with a snapshot"):
        await renderer.render(site.page(PROSE, headers={"X-Stillframe": "1"}))


async def test_an_origin_that_never_answers_is_a_timeout(renderer, site):
    with pytest.raises(RenderTimeout, match=f"{site.url}/stuck: the origin did not answer within the deadline of 4 s"):
        await renderer.render(site.hang("/stuck"), config=SHORT)


async def test_a_page_that_reloads_for_ever_is_an_error(renderer, site):
    with pytest.raises(RenderError, match="loop"):
        await renderer.render(site.page(PROSE, script="location.reload()"))


async def test_an_endless_document_is_refused(renderer, site):
    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": request.query["type"]})
        await response.prepare(request)
        while True:
            await response.write(b"<!--" + b"x" * 500_000 + b"-->")

    for kind in ("text/html", "application/zip"):
        with pytest.raises(RenderError, match="larger than the limit of 50 MB"):
            await renderer.render(site.add("/endless", endless) + f"?type={kind}")


def stream(*parts, kind="text/html"):
    """Text is sent, and a number is a pause in seconds."""

    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": kind})
        await response.prepare(request)
        for part in parts:
            await (response.write(part.encode()) if isinstance(part, str) else asyncio.sleep(part))
        return response

    return answer


@pytest.mark.parametrize(
    ("failing", "other"),
    [
        ("fetch('/api?id=7981234567001')", "fetch('/api?id=7981234567002')"),
        ("fetch('/api?r=product/view')", "fetch('/api?r=site/menu')"),
        ("import('/api?m=app').catch(() => {})", "import('/api?m=vendor')"),
        (
            "fetch('/api', {method: 'POST', body: 'a'.repeat(3e5)})",
            "fetch('/api', {method: 'POST', body: 'b'.repeat(3e5)})",
        ),
    ],
)
async def test_a_similar_request_is_no_repeat(renderer, site, failing, other):
    statuses = iter([500, 200])

    async def api(request):
        return web.Response(status=next(statuses), text="", content_type="text/javascript")

    site.add("/api", api)
    assert (await renderer.render(site.page(script=f"{failing}.then(() => {other})"))).status == 504


@pytest.mark.parametrize(
    "script",
    [
        "new Worker('/broken')",
        "new Worker('/importer.js')",
        "new WebSocket('/broken')",
        "new EventSource('/broken')",
        "document.head.append(Object.assign(document.createElement('link'), {rel: 'stylesheet', href: '/broken'}))",
        "fetch('/slow', {signal: AbortSignal.timeout(600)}).catch(() => {})",
    ],
)
async def test_a_shell_whose_other_source_of_content_failed_is_unfinished(renderer, site, script):
    site.add("/broken", status=500)
    site.add("/importer.js", "importScripts('/broken')")
    site.hang("/slow")
    assert (await renderer.render(site.page("Loading", script=script))).status == 504


async def test_a_full_page_does_without_its_socket(renderer, site):
    site.add("/broken", status=500)
    assert (await renderer.render(site.page(PROSE, script="new WebSocket('/broken')"))).health is Health.COMPLETE


async def test_what_stalls_for_longer_than_a_long_poll_is_waited_for_where_the_page_needs_it(renderer, site):
    site.add("/slow.css", delay=2)
    site.add("/slow.json", stream("[", 2, '"arrived"]', kind="application/json"))
    urls = [
        site.add("/document", stream(PROSE + " " * 2000, 2, "<p>arrived")),
        site.page(head="<link rel=stylesheet href=/slow.css>", script="show('arrived')"),
        site.page(script="fetch('/slow.json').then((r) => r.json()).then(show)"),
    ]
    for snapshot in await asyncio.gather(*(renderer.render(url, config=QUICK) for url in urls)):
        assert (snapshot.health, "<p>arrived" in snapshot.html) == (Health.COMPLETE, True)


async def test_a_document_that_never_ends_is_not_complete(renderer, site):
    snapshot = await renderer.render(site.add("/", stream(PROSE + " " * 2000, 3600)), config=QUICK | SHORT)
    assert kinds(snapshot) == ["deadline", "unanswered"]


async def test_a_live_feed_with_a_cursor_stops_like_any_endless_feed(renderer, site):
    site.add("/poll", "x", delay=0.05)
    script = "(async () => { for (let n = 0; ; n++) show('news ' + await (await fetch('/poll?since=' + n)).text()) })()"
    snapshot = await renderer.render(site.page(PROSE, script=script), config=QUICK)
    assert (snapshot.health, snapshot.html.count("<p>news") >= 10) == (Health.COMPLETE, True)
