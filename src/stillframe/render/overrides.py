"""Which settings apply to which URL."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from stillframe.config import Config, overridden
from stillframe.errors import ConfigError
from stillframe.net.policy import HostPattern
from stillframe.urls import host_and_port

_PUBLIC_HEADERS = frozenset({"accept", "accept-language", "referer", "user-agent"})


class Overrides:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._rules: list[tuple[HostPattern | None, re.Pattern[str]]] = []
        for index, override in enumerate(config.overrides):
            try:
                host = HostPattern.parse(override.host) if override.host else None
            except ValueError as error:
                raise ConfigError(f"`overrides[{index}].host` is not a host: {error}") from None
            self._rules.append((host, re.compile(override.path_pattern or "")))
        self._merged = lru_cache(256)(self._merge)

    def config_for(self, url: str) -> Config:
        """Every override that matches applies, in order."""
        if not self._rules:
            return self._config
        (host, port), path = host_and_port(url), urlsplit(url).path
        matches = (
            (not pattern or pattern.matches(host.removesuffix("."), port)) and paths.search(path)
            for pattern, paths in self._rules
        )
        return self._merged(tuple(index for index, match in enumerate(matches) if match))

    def _merge(self, indexes: tuple[int, ...]) -> Config:
        return overridden(self._config, *(self._config.overrides[index].config for index in indexes))


def check_secrets(config: Config) -> None:
    """For a renderer to which anybody may name any public site, which would then be sent them."""
    anywhere = overridden(config, *(override.config for override in config.overrides if not override.host))
    secrets = {
        "bypass.token": anywhere.bypass.token,
        "cookies": any(not cookie.domain for cookie in anywhere.cookies),
        "extra_headers": {name.lower() for name in anywhere.extra_headers} - _PUBLIC_HEADERS,
    }
    if key := next((key for key, present in secrets.items() if present), None):
        raise ConfigError(
            f"`{key}` would be sent to any site that a caller names; list your hosts with --allow,"
            " or move the setting into an override for your host"
        )
