"""Typed settings."""

from stillframe.config.merge import Settings, merge_config
from stillframe.config.schema import Config, Device, Viewport

__all__ = ["Config", "Device", "Settings", "Viewport", "merge_config"]
