"""What a request on the snapshot port asks for, whichever tool's protocol it speaks."""

import re
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import Meta, Struct

from stillframe.errors import UsageError
from stillframe.fleet.keys import RenderRequest
from stillframe.service.access import Right

MAX_BODY_BYTES = 1 << 20

Side = Annotated[int, Meta(gt=0, le=8_192)]
"""Of a viewport that a caller chose."""

_T = TypeVar("_T")
_ESCAPED_SCHEME = re.compile(r"https?%3A", re.IGNORECASE)


class Ask(Struct, frozen=True, gc=False):
    """A snapshot. The request's URL is as the caller wrote it; with no device, the caller's user agent decides."""

    request: RenderRequest
    shared: bool = True
    """False for a caller's own script, user agent or viewport."""
    force: bool = False
    markdown: bool = False
    rendertron: bool = False
    harper: bool = False
    stored_only: bool = False


class Recache(Struct, frozen=True):
    urls: list[str]
    device: str | None


class Invalidate(Struct, frozen=True):
    url: str | None
    """None stands for every page."""


class Probe(Struct, frozen=True):
    strict: bool = False
    plain: bool = False


Call = Ask | Recache | Invalidate | Probe


class HttpError(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def right_for(call: Call, for_snapshots: Right) -> Right:
    match call:
        case Probe():
            return Right.NONE
        case Recache():
            return Right.RENDER
        case Ask(force=False):
            return for_snapshots
    return Right.ADMIN


def url_in_path(text: str) -> str:
    """A URL that was escaped as a whole is decoded once. Any other stays byte for byte."""
    return unquote(text, errors="surrogateescape") if _ESCAPED_SCHEME.match(text) else text


def query_of(text: str) -> dict[str, str]:
    try:
        return dict(parse_qsl(text, keep_blank_values=True, errors="strict"))
    except UnicodeDecodeError:
        raise UsageError("the query is not UTF-8") from None


def json_object(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body, type=dict[str, Any]) if body.strip() else {}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"the body must be a JSON object: {error}") from None


def options_from(data: dict[str, Any], kind: type[_T]) -> _T:
    """Numbers and booleans may be given as text, as they are in a query."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"an option is not valid: {str(error).replace('$.', '')}") from None
