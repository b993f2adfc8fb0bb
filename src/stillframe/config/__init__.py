"""Typed settings."""

from stillframe.config.files import load_config
from stillframe.config.merge import Settings, merge_config, overridden
from stillframe.config.schema import Config, Device, Viewport

__all__ = ["Config", "Device", "Settings", "Viewport", "load_config", "merge_config", "overridden"]
