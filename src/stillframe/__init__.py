"""Turns JavaScript sites into complete static HTML."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stillframe.config import Config, load_config, merge_config
    from stillframe.errors import StillframeError
    from stillframe.render.page import Page
    from stillframe.render.renderer import Renderer
    from stillframe.render.snapshot import Health, Snapshot

__all__ = ["Config", "Health", "Page", "Renderer", "Snapshot", "StillframeError", "load_config", "merge_config"]

# Names are imported on first use, so that importing one part of the package does not load the browser code.
_HOMES = ("errors", "config", "render.snapshot", "render.page", "render.renderer")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"stillframe.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'stillframe' has no attribute {name!r}")
