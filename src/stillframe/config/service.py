"""The settings of `stillframe serve`."""

from typing import Annotated, Literal

from msgspec import Meta

from stillframe.config.base import Section, Text

Port = Annotated[int, Meta(ge=0, le=65_535)]
Processes = Annotated[int, Meta(ge=1, le=256)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Lifetime = Annotated[float, Meta(gt=0, le=1e9)]
HeaderName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,100}\Z")]

# A key is no place for a secret, and the rest belong to the connection.
_NEVER_FORWARDED = frozenset({
    "accept-encoding", "authorization", "connection", "content-length", "cookie", "host", "prerendertoken",
    "proxy-authorization", "transfer-encoding", "user-agent", "x-pr-req-key", "x-prerender-token",
})  # fmt: skip


class CacheSettings(Section, frozen=True, kw_only=True):
    ttl_s: Lifetime = 86_400
    stale_s: Seconds = 86_400
    stale_on_failure_s: Seconds = 7 * 86_400
    not_found_s: Lifetime = 3_600
    temporary_redirect_s: Lifetime = 300
    failure_s: Lifetime = 60
    headers: Annotated[tuple[HeaderName, ...], Meta(max_length=8)] = ()
    ignore_parameters: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        for name in self.headers:
            if name.lower() in _NEVER_FORWARDED:
                raise ValueError(f"cannot have {name} in `headers`: that header is never forwarded")


class TlsSettings(Section, frozen=True, kw_only=True):
    cert_file: Text | None = None
    key_file: Text | None = None


class LogSettings(Section, frozen=True, kw_only=True):
    format: Literal["auto", "text", "json"] = "auto"
    requests: bool = True
