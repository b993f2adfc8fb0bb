"""`stillframe doctor`, with a real service and sites that are connected well and badly."""

import json

import pytest
from aiohttp import web

from stillframe.config import Config, merge_config
from stillframe.middleware import identify
from stillframe.service.doctor import check_machine, check_site
from tests.fleet.support import stillframe
from tests.support.service import Service
from tests.support.site import PROSE, Site

SHELL = f"<!doctype html><title>Shop</title><body><script>document.body.innerHTML = {json.dumps(PROSE)}</script>"


def connected(site, service, *, wanted=identify, headers=None, cached=False):
    """A page whose bots are forwarded, as by a hand-written rule."""
    kept = []

    async def answer(request):
        if "X-Prerender" in request.headers or not (kept or wanted(request.headers["User-Agent"])):
            return web.Response(text=SHELL, content_type="text/html")
        reply = await service.get(str(request.url))
        kept.extend([reply] * cached)
        relayed = {name: value for name, value in reply.headers.items() if name.startswith(("x-", "cache-"))}
        return web.Response(body=reply.body, status=reply.status, headers=relayed | (headers or {}))

    return site.add("/shop", answer)


async def examined(url, service_url):
    return {check.name: check async for check in check_site(url, Config(), service_url)}


async def test_a_machine_and_a_site_behind_the_proxy_are_found_to_work(tmp_path, site):
    site.add("/", SHELL)
    async with Service(tmp_path, "--origin", site.url) as proxy:
        code, out, err = await stillframe(proxy, "doctor", proxy.url, "--service", proxy.url, "--json")
    checks = {check["name"]: check for check in json.loads(out)}

    assert (code, err) == (0, "")
    assert list(checks)[:5] == ["config", "browser", "sandbox", "fonts", "store"]
    for name in "config", "store", "person", "Googlebot", "Facebook", "GPTBot", "caching":
        assert checks[name]["result"] == "ok", checks[name]
    assert checks["fonts"]["result"] == "ok" or "Latin" not in checks["fonts"]["found"]


async def test_a_broken_machine_fails_with_each_cause(service, tmp_path):
    (file := tmp_path / "file").touch()
    env = {"CHROME_PATH": str(tmp_path / "no-browser"), "STILLFRAME_HOST": "0.0.0.0"}
    code, out, _ = await stillframe(service, "doctor", "--data-dir", str(file / "data"), env=env)

    assert code == 1
    config, browser, store = (line for line in out.splitlines() if line.startswith("failed"))
    assert "--allow" in config
    assert "no-browser does not exist" in browser
    assert "not a folder" in store


async def test_missing_fonts_and_a_sandbox_that_is_off_are_named(tmp_path):
    (fonts := tmp_path / "fonts.conf").write_text(
        "<fontconfig><include>/etc/fonts/fonts.conf</include><selectfont><rejectfont><pattern><patelt name='lang'>"
        "<string>ko</string></patelt></pattern></rejectfont></selectfont></fontconfig>"
    )
    launch = {"env": {"FONTCONFIG_FILE": str(fonts)}}
    settings = {"sandbox": False, "browser_launch_options": launch, "store": {"data_dir": str(tmp_path / "data")}}
    checks = {check.name: check async for check in check_machine(merge_config(Config(), settings))}

    assert "Korean" in checks["fonts"].found
    assert "fonts-noto-cjk" in checks["fonts"].advice
    assert "`sandbox` is false" in checks["sandbox"].found
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("wiring", "name", "result", "words"),
    [
        ({"wanted": lambda agent: False}, "Googlebot", "failed", "although the service has one"),
        ({"wanted": lambda agent: True}, "person", "failed", "gets a snapshot"),
        ({"wanted": lambda agent: "Googlebot" in agent}, "GPTBot", "warning", "gets no snapshot"),
        ({"headers": {"cache-control": "max-age=600"}}, "caching", "warning", "max-age=600"),
        ({"cached": True}, "caching", "failed", "comes after a bot"),
    ],
)
async def test_a_badly_connected_site_is_told_what_to_change(service, site, wiring, name, result, words):
    check = (await examined(connected(site, service, **wiring), service.url))[name]
    assert (check.result, words in check.found, bool(check.advice)) == (result, True, True), check


async def test_a_fault_of_the_service_is_told_from_one_of_the_site(service, tmp_path, site):
    async def firewall(request):
        return web.Response(status=403 if identify(request.headers["User-Agent"]) else 200, text="Shop")

    url = site.add("/shop", SHELL)
    async with Service(tmp_path, "--concurrency", "0", allow=["shop.example"]) as strict:
        assert "--allow" in (await examined(url, strict.url))["service"].found
    async with Site() as stranger:
        assert "snapshot port" in (await examined(url, stranger.url))["service"].found
    assert "turned away" in (await examined(site.add("/guarded", firewall), service.url))["Googlebot"].found
    assert "status 404" in (await examined(f"{site.url}/none", service.url))["person"].found
