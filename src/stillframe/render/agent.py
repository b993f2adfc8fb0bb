"""Joins the files in `page/` into the script that runs before a page's own."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from stillframe.config import Config

_FOLDER = Path(__file__).parent / "page"
# A tab rests on a blank page between renders.
_SKIP_BLANK = "if (globalThis.top === globalThis && location.href === 'about:blank') return;"
# A page's own `URL` or `Map` would otherwise take the place of the built-in in our code too.
_KEEP_GLOBALS = """const {
  AbortController, Array, CSS, DOMException, DOMParser, DOMRect, Element, Error, Event, EventTarget, JSON, Map, Math,
  MutationObserver, Node, Number, Object, Promise, Reflect, RegExp, Set, String, Symbol, URL, WeakMap, WeakSet,
  navigator, parseFloat,
} = globalThis;"""


def document_script(config: Config, *, images: bool) -> str:
    return _script(("realm", "document", "snapshot"), _settings(config, images=images))


def worker_script(config: Config) -> str:
    return _script(("realm",), _settings(config, images=True))


def invocation(method: str, *arguments: Any) -> str:
    """The expression that calls one of the agent's methods."""
    return f"__stillframe.{method}({msgspec.json.encode(arguments)[1:-1].decode()})"


def _settings(config: Config, *, images: bool) -> bytes:
    return msgspec.json.encode({
        "real_time": config.settle.real_time,
        "horizon_ms": config.settle.horizon_ms,
        "thin_chars": config.settle.thin_chars,
        "fake_images": not images and config.block.stub_images,
        "blocked_sockets": [""] if "websocket" in config.block.resource_types else config.block.url_patterns,
        "force_polyfill": config.inject_web_components_polyfill,
        "mute_media": "media" in config.block.resource_types,
        "lazy_rounds": config.scroll.max_rounds if config.scroll.enabled else 0,
    })  # fmt: skip


@cache
def _script(parts: tuple[str, ...], settings: bytes) -> str:
    sources = (file.read_text("utf-8") for part in parts for file in sorted((_FOLDER / part).glob("*.js")))
    return "\n".join(
        ["((SETTINGS) => {", "'use strict';", _SKIP_BLANK, _KEEP_GLOBALS, *sources, f"}})({settings.decode()});"]
    )
