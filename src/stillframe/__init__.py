"""Turns JavaScript sites into complete static HTML."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stillframe.config import Config, load_config, merge_config
    from stillframe.errors import StillframeError
    from stillframe.fleet.remote.start import RunningWorker, start_worker
    from stillframe.render.blocking import render, render_matrix
    from stillframe.render.page import Page
    from stillframe.render.probes import html_contains, selector_count
    from stillframe.render.renderer import Renderer, default_renderer
    from stillframe.render.routes import Fetch, Reply
    from stillframe.render.snapshot import Health, Snapshot

__all__ = [
    "Config",
    "Fetch",
    "Health",
    "Page",
    "Renderer",
    "Reply",
    "RunningWorker",
    "Snapshot",
    "StillframeError",
    "default_renderer",
    "html_contains",
    "load_config",
    "merge_config",
    "render",
    "render_matrix",
    "selector_count",
    "start_worker",
]

# Names are imported on first use, so that importing one part of the package does not load the browser code.
_HOMES = (
    "errors",
    "config",
    "render.snapshot",
    "render.page",
    "render.renderer",
    "render.routes",
    "render.probes",
    "render.blocking",
    "fleet.remote.start",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"stillframe.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'stillframe' has no attribute {name!r}")
