"""Picks the transport for a target."""

import importlib
import inspect
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from stillframe.crawl.options import Options
from stillframe.crawl.transports.apps import AsgiTransport, WsgiTransport
from stillframe.crawl.transports.base import AsyncFunction, BlockingFunction, Transport
from stillframe.errors import CrawlError, UsageError
from stillframe.urls import redacted

_APP = re.compile(r"([\w.]+):([\w.]+)(\(\))?")
_JS_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts")


def transport_for(target: Any, options: Options) -> Transport:
    """Raises `UsageError`, or `CrawlError` for an app that fails as it is imported."""
    if isinstance(target, Transport):
        return target
    if not isinstance(target, str | os.PathLike):
        return _for_object(target)
    text = os.fspath(target)
    path = Path(text)
    if text.lower().startswith(("http:", "https:")):
        from stillframe.crawl.transports.http import HttpTransport

        return HttpTransport(text, config=options.config)
    if text and os.path.isdir(path):  # noqa: PTH112  (It takes a name that is too long for one that is missing.)
        from stillframe.crawl.transports.folder import FolderTransport

        return FolderTransport(path, render=options.render)
    if path.suffix in _JS_SUFFIXES and not _APP.fullmatch(text):
        from stillframe.crawl.transports.node import ModuleTransport

        return ModuleTransport(path)
    if _APP.fullmatch(text) and not text.rpartition(":")[2].isdigit():
        return load_app(text)
    raise UsageError(
        f'cannot crawl "{redacted(text)}": give a URL with http:// or https://, an existing folder, '
        "module:app or a JS module"
    )


def load_app(name: str) -> Transport:
    """`module:app` or `module:factory()`, imported from the working directory."""
    module, _, attribute = name.partition(":")
    module = module.removesuffix(".py") if Path(module).is_file() else module
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        app: Any = importlib.import_module(module)
        for part in attribute.removesuffix("()").split("."):
            if (app := getattr(app, part, None)) is None:
                raise UsageError(f"the module {module} has no {attribute}")
        app = app() if attribute.endswith("()") else app
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {module} in {Path.cwd()} or among the installed packages") from None
        raise CrawlError(f"importing {name} failed: {type(error).__name__}: {error}") from error
    transport = _for_object(app)
    if isinstance(transport, WsgiTransport | AsgiTransport):
        transport.load_again = partial(load_app, name)
    return transport


def _for_object(target: Any) -> Transport:
    """The number of arguments tells the protocol."""
    if isinstance(target, Transport):
        return target
    function = target if callable(target) else getattr(target, "fetch", None)
    try:
        parameters = list(inspect.signature(function).parameters.values())  # type: ignore[arg-type]
    except (TypeError, ValueError):
        parameters = []
    count = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    if not count and any(each.kind is each.VAR_POSITIONAL for each in parameters):
        count = 3 if is_async else 2
    if function is None or count not in (1, 2, 3):
        raise UsageError(
            f"cannot crawl a {type(target).__name__}: it is no WSGI app, ASGI app or function of one request; "
            "write a factory as module:create_app()"
        )
    if count == 1:
        return AsyncFunction(function) if is_async else BlockingFunction(function)
    return WsgiTransport(function) if count == 2 else AsgiTransport(function)
