"""The two tokens, and the ways in which a request may carry one."""

import base64
import binascii
import enum
import hmac
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from stillframe.config import Config
from stillframe.errors import ConfigError

log = logging.getLogger(__name__)

TOKEN_FILE = "token"

_HEADERS = (b"x-prerender-token", b"prerendertoken", b"x-pr-req-key")


class Right(enum.IntEnum):
    NONE = 0
    RENDER = 1
    ADMIN = 2


class Access:
    def __init__(self, config: Config) -> None:
        tokens = ((config.token, Right.ADMIN), (config.render_token, Right.RENDER))
        self._tokens = [(token.encode(), right) for token, right in tokens if token]
        self.for_snapshots = Right.RENDER if config.render_token else Right.NONE

    def grants(self, needed: Right, headers: Mapping[bytes, bytes], parameter: str | None = None) -> bool:
        """`parameter` is the `prerenderToken` of the query or the body. A token that is not ours is ignored."""
        if not needed:
            return True
        for offered in _offered(headers, parameter):
            for token, right in self._tokens:
                if right >= needed and hmac.compare_digest(offered, token):
                    return True
        return False


def refusal(needed: Right) -> str:
    which = "the admin token (STILLFRAME_TOKEN)" if needed is Right.ADMIN else "a token (STILLFRAME_RENDER_TOKEN)"
    return f"this needs {which}; send it as `Authorization: Bearer TOKEN` or in X-Prerender-Token"


def admin_token(config: Config) -> str:
    """The configured one, or else the one in the data folder, which is made on first use."""
    if config.token:
        return config.token
    if config.store.redis_url:
        raise ConfigError(
            "instances that share Redis need one admin token; set STILLFRAME_TOKEN to the same secret on each, "
            "such as the output of `openssl rand -hex 24`"
        )
    path, token = Path(config.store.data_dir) / TOKEN_FILE, secrets.token_urlsafe(32)
    try:
        if not path.exists():
            _create(path, token)
        if kept := path.read_text().strip():
            return kept
        raise ConfigError(f"{path} is empty; delete it, and a new admin token is made")
    except (OSError, UnicodeDecodeError) as error:
        log.warning("The control port is locked, since %s cannot be used (%s); set STILLFRAME_TOKEN", path, error)
        return token


def known_token(config: Config) -> str | None:
    """For a client: the configured one, or that of a server with this data folder."""
    try:
        return config.token or (Path(config.store.data_dir) / TOKEN_FILE).read_text().strip() or None
    except (OSError, UnicodeDecodeError):
        return None


def _create(path: Path, token: str) -> None:
    """The file appears whole and readable by its owner alone. Of two servers that start together, one wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(token + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return


def _offered(headers: Mapping[bytes, bytes], parameter: str | None) -> Iterator[bytes]:
    for name in _HEADERS:
        if value := headers.get(name):
            yield value
    if parameter:
        yield parameter.encode(errors="replace")
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        yield credentials.strip()
    elif scheme.lower() == b"basic":
        try:
            yield base64.b64decode(credentials).partition(b":")[2]
        except binascii.Error:
            return
