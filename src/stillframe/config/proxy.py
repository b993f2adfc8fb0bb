"""Settings of the reverse proxy that `origin` switches on."""

from typing import Literal

from stillframe.config.base import Count, Positive, Section, Text


class ProxySettings(Section, frozen=True, kw_only=True):
    sites: tuple[Text, ...] = ()
    kinds: tuple[Literal["search", "social", "ai", "seo"], ...] = ("search", "social", "ai", "seo")
    extra_bots: tuple[Text, ...] = ()
    exclude: tuple[Text, ...] = ()
    timeout_ms: Positive = 5_000
    pause_ms: Positive = 30_000
    max_waiting: Count = 256
    origin_timeout_ms: Positive = 60_000
    preserve_host: bool | None = None
    trusted_proxies: tuple[Text, ...] = ()
