"""Checks the config, the browser, its sandbox, fonts and the store, each by using it."""

import json
import os
import shutil
from collections.abc import AsyncIterator
from importlib.resources import files
from pathlib import Path

from stillframe.browser.find import find_browser
from stillframe.browser.flags import command_line
from stillframe.config import Config, merge_config
from stillframe.errors import StillframeError
from stillframe.render.renderer import Renderer
from stillframe.render.routes import Fetch, Reply
from stillframe.service.access import admin_token
from stillframe.service.doctor.checks import Check
from stillframe.service.listeners import check_exposure, tls_context
from stillframe.store import open_store

_PAGE = "http://doctor.invalid/"
_HTML = b"<!doctype html><title>Doctor</title><body><script>document.body.append('made by ' + 'a script')</script>"
_FONTS = {
    "Latin": ("R", "fonts-liberation"),
    "Cyrillic": ("Ж", "fonts-liberation"),
    "Arabic": ("ع", "fonts-noto-core"),
    "Devanagari": ("क", "fonts-noto-core"),
    "Thai": ("ก", "fonts-noto-core"),
    "Chinese and Japanese": ("語", "fonts-noto-cjk"),
    "Korean": ("한", "fonts-noto-cjk"),
    "emoji": ("\U0001f98a", "fonts-noto-color-emoji"),
}
_LEAST_FREE_BYTES = 1e9
_ELSEWHERE = "Put that right, or choose another --data-dir."


async def check_machine(config: Config) -> AsyncIterator[Check]:
    yield await _config(config)
    for check in await _browser(config):
        yield check
    yield await _store(config)


async def _config(config: Config) -> Check:
    """What `serve` would refuse as it starts."""
    try:
        check_exposure(config)
        tls_context(config)
        if config.store.redis_url:
            admin_token(config)
        await Renderer(config, trust_urls=False).close()
    except StillframeError as error:
        return Check("config", "failed", str(error))
    allowed = ", ".join(config.allow) or config.origin or "*"
    return Check("config", "ok", f"valid; it allows pages on {'every public host' if allowed == '*' else allowed}")


async def _browser(config: Config) -> list[Check]:
    if config.concurrency == 0:
        return [Check("browser", "ok", "none is needed, since `concurrency` is 0")]

    async def answer(request: Fetch) -> Reply:
        return Reply(200, {"content-type": "text/html"}, _HTML)

    # A site's own waits and selectors mean nothing on this page.
    kept = "chrome_path", "chrome_args", "browser_launch_options", "sandbox"
    plain = Config(**{name: getattr(config, name) for name in kept})
    fonts = (files(__package__) / "fonts.js").read_text("utf-8")
    samples = json.dumps({script: sample for script, (sample, _) in _FONTS.items()})
    try:
        path = find_browser(config.browser_launch_options.executable_path or config.chrome_path)
        async with Renderer(merge_config(plain, {"resource_cache": {"enabled": False}})) as renderer:
            opened = await renderer.keep_open(_PAGE, routes={_PAGE: answer})
            missing = await opened.page.evaluate(f"({fonts})({samples})")
            await opened.close()
            version = (await renderer.pool.browser(images=False)).version
    except StillframeError as error:
        return [Check("browser", "failed", str(error).removeprefix(f"{_PAGE}: "))]
    if "made by a script" not in opened.snapshot.html:
        browser = Check(
            "browser", "failed", f"{path} ran no script", "Look at `chrome_args` for a flag that forbids it."
        )
    elif "headless" not in path.name:
        advice = (
            "A headless shell renders several times faster. Install chromium-headless-shell, and unset CHROME_PATH."
        )
        browser = Check("browser", "warning", f"{path} ({version}) works, but is a full browser", advice)
    else:
        browser = Check("browser", "ok", f"{path} ({version}) rendered a page")
    return [browser, _sandbox(config), _fonts(missing)]


def _sandbox(config: Config) -> Check:
    """Chromium does not start without its sandbox unless it is told to."""
    if "--no-sandbox" not in command_line(config, Path(), images=False, shell=False):
        return Check("sandbox", "ok", "on")
    if not config.sandbox:
        cause, remedy = "`sandbox` is false", "Remove that setting"
    elif os.geteuid() == 0:
        cause, remedy = "this is running as root", "Run Stillframe as another user"
    else:
        cause, remedy = "the browser is given --no-sandbox", "Remove that flag"
    return Check("sandbox", "warning", f"off, since {cause}", f"{remedy}, unless you trust every page that you render.")


def _fonts(missing: list[str]) -> Check:
    if not missing:
        return Check("fonts", "ok", f"found for {', '.join(_FONTS)}")
    packages = " ".join(dict.fromkeys(_FONTS[script][1] for script in missing))
    advice = f"Such text shows as boxes in pictures and PDFs. On Debian or Ubuntu: apt install {packages}"
    return Check("fonts", "warning", f"none for {', '.join(missing)}", advice)


async def _store(config: Config) -> Check:
    if config.store.redis_url:
        return await _opened(config, "Redis")
    return _folder(Path(config.store.data_dir)) or await _opened(config, f"SQLite in {config.store.data_dir}")


def _folder(folder: Path) -> Check | None:
    """None if there is a store to open. One that was made here, perhaps as root, might be of no use to the server."""
    folder = folder.absolute()
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            return Check("store", "failed", f"{nearest} is not a folder that can be written", _ELSEWHERE)
        if (free := shutil.disk_usage(nearest).free) < _LEAST_FREE_BYTES:
            return Check("store", "warning", f"the disk of {folder} has only {free / 1e6:,.0f} MB free", _ELSEWHERE)
        exists = (folder / "store.db").exists()
    except OSError as error:
        return Check("store", "failed", f"{folder} cannot be used: {error.strerror}", _ELSEWHERE)
    return None if exists else Check("store", "ok", f"there is none yet, and one can be made in {folder}")


async def _opened(config: Config, name: str) -> Check:
    try:
        async with open_store(config, upkeep=False) as store:
            await store.check()
            return Check(
                "store", "ok", f"{name} can be read and written; pages: {(await store.pages.counts()).pages:,}"
            )
    except StillframeError as error:
        return Check("store", "failed", str(error))
