import contextlib
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from cyclopts import Parameter

from stillframe.cli.common import Allow, ConfigFile, effective_config
from stillframe.errors import RenderError, UsageError
from stillframe.render.blocking import render
from stillframe.render.explain import describe
from stillframe.render.formats import PICTURES, Format
from stillframe.render.routes import Route, folder_route
from stillframe.render.snapshot import Health, Snapshot

_Switch = Annotated[bool, Parameter(negative="")]
_LOCAL_ORIGIN = "http://localhost"


def command(
    target: str,
    /,
    *,
    format: Format = "html",
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    device: str | None = None,
    full_page: _Switch = False,
    follow_redirects: _Switch = False,
    real_time: _Switch = False,
    explain: _Switch = False,
    allow: Allow = None,
    config: ConfigFile = None,
) -> int:
    """Print the snapshot of a URL, a folder or a file.

    Parameters
    ----------
    target
        A URL, a folder with an index.html, or an HTML file.
    format
        What to print.
    out
        Write to this file instead.
    device
        desktop, mobile, tablet or a device from the config.
    full_page
        Picture the whole page rather than the viewport.
    follow_redirects
        Render where a redirect leads rather than report it.
    real_time
        Never hurry the page's clock.
    explain
        Say on stderr where the time went and what failed.
    """
    navigation, settle = {"follow_redirects": follow_redirects or None}, {"real_time": real_time or None}
    settings = effective_config(config, allow=allow, navigation=navigation, settle=settle)
    if format in PICTURES and not out and sys.stdout.isatty():
        raise UsageError(f"{format} is not text; name a file with --out, or redirect the output")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise UsageError(f"cannot write {out}: " + ("it is a folder" if out.is_dir() else "its folder does not exist"))
    url, routes = _located(target)
    snapshot = render(url, config=settings, device=device, format=format, full_page=full_page, routes=routes)
    unfinished = snapshot.health is Health.UNFINISHED
    if format in ("json", "har") or (snapshot.body and not unfinished and not snapshot.redirect):
        _write(snapshot.body, out)
    if explain:
        print(describe(snapshot), file=sys.stderr)
    elif remark := _remark(snapshot):
        print(f"stillframe: {remark}", file=sys.stderr)
    return int(unfinished or snapshot.status >= 500 or (format != "html" and snapshot.content is None))


def _located(target: str) -> tuple[str, dict[str, Route]]:
    path = Path(target).absolute()
    with contextlib.suppress(OSError):  # A URL may be too long for a file name.
        if path.is_file():
            return f"{_LOCAL_ORIGIN}/{quote(path.name)}", {_LOCAL_ORIGIN: folder_route(path.parent)}
        if target and path.is_dir():
            if not (path / "index.html").is_file():
                raise UsageError(f"{target} has no index.html; name the folder of a built site, or an HTML file")
            return f"{_LOCAL_ORIGIN}/", {_LOCAL_ORIGIN: folder_route(path)}
    if target.startswith((".", "/")):
        raise UsageError(f"{target} does not exist")
    return target, {}


def _write(body: bytes, out: Path | None) -> None:
    if out is None:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()
        return
    try:
        out.write_bytes(body)
    except OSError as error:
        raise RenderError(f"cannot write {out}: {error.strerror}") from None


def _remark(snapshot: Snapshot) -> str | None:
    if snapshot.causes:
        return f"{snapshot.problem()} (--explain says more)"
    if snapshot.redirect:
        return f"{snapshot.url} redirects ({snapshot.status}) to {snapshot.redirect}; --follow-redirects renders that"
    return f"{snapshot.url} answered {snapshot.status}" if snapshot.status != 200 else None
