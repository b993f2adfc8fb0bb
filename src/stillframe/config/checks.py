"""Rules that span several settings, or that a type cannot state."""

import re
from collections.abc import Iterator

from stillframe.config.schema import Config
from stillframe.errors import ConfigError

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def check_config(config: Config) -> None:
    if fault := next(_faults(config), None):
        raise ConfigError(fault)


def _faults(config: Config) -> Iterator[str]:
    devices = ", ".join(config.devices)
    if config.default_device not in config.devices:
        yield f"`default_device` is {config.default_device!r}, which is not in `devices`; use one of {devices}"
    if config.post_process.prune_unmatched_css and not config.post_process.strip_scripts:
        yield "`post_process.prune_unmatched_css` needs `strip_scripts = true`: a script could use a pruned rule"
    for name, device in config.devices.items():
        if _CONTROL.search(device.user_agent or ""):
            yield f"`devices.{name}.user_agent` must be one line of text"
    for index, override in enumerate(config.overrides):
        yield from _pattern_faults(f"overrides[{index}]", override.path_pattern)


def _pattern_faults(key: str, pattern: str | None) -> Iterator[str]:
    try:
        re.compile(pattern or "")
    except re.error as error:
        yield f"`{key}.path_pattern` is not a regular expression: {error}"
