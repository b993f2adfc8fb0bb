import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import uvloop
from cyclopts import Parameter
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from stillframe import audit
from stillframe.audit.run import Progress as OnProgress
from stillframe.audit.saving import config_text
from stillframe.cli.common import Allow, ConfigFile, effective_config
from stillframe.config import Config
from stillframe.errors import StillframeError, UsageError

_Switch = Annotated[bool, Parameter(negative="")]
_Repeated = Annotated[list[str] | None, Parameter(negative="")]


def command(
    *urls: str,
    device: _Repeated = None,
    sitemap: str | None = None,
    per_type: int = 3,
    served_by: str | None = None,
    token: Annotated[str | None, Parameter(env_var="PRERENDER_TOKEN")] = None,
    bucket: _Repeated = None,
    ignore: _Repeated = None,
    json: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    html: Path | None = None,
    write_config: Path | None = None,
    fix: bool = True,
    fail_on: Literal["warning", "error"] = "warning",
    concurrency: int | None = None,
    self_check: _Switch = False,
    allow: Allow = None,
    config: ConfigFile = None,
) -> int:
    """Check that bots get what people see, and suggest a config if they do not.

    Parameters
    ----------
    urls
        The pages.
    device
        desktop, mobile, tablet or a device from the config. Repeatable.
    sitemap
        Audit a sample of this sitemap, or of this site's.
    per_type
        How many pages of each type to take from the sitemap.
    served_by
        Audit what this running service returns. A site's own address asks the site, as Googlebot.
    token
        The service's token.
    bucket
        NAME=SELECTOR: elements to count on both sides. Repeatable.
    ignore
        A selector of elements to leave out. Repeatable.
    json
        Write the results to this file; - is stdout.
    html
        Write a report with screenshots to this file.
    write_config
        Write the config, with the suggestion applied, to this .toml or .json file.
    fix
        Look for a config that closes the gaps.
    fail_on
        The least severe finding that gives exit code 1.
    concurrency
        Pages audited at once.
    self_check
        Audit built-in pages with known faults instead.
    """
    flags = {"buckets": _buckets(bucket or []), "ignore": ignore, "concurrency": concurrency}
    settings = effective_config(config, allow=allow, audit=flags)
    _check_outputs([path for path in (json, html, write_config) if path], config, json)
    if write_config and write_config.exists():
        raise UsageError(f"{write_config} exists, and its settings would be lost; give --write-config a new file")
    if self_check:
        if urls or sitemap or served_by or html or write_config:
            raise UsageError("--self-check audits its own pages, and takes only --json and --config")
        return _self_check(settings, json)
    if write_config and (served_by or not fix):
        raise UsageError("--write-config cannot go with --served-by or --no-fix, which suggest no config")
    with _progress_bar() as progress:
        report = uvloop.run(
            audit.audit(
                urls,
                config=settings,
                devices=device or (),
                sitemap=sitemap,
                per_type=per_type,
                served_by=served_by,
                token=token,
                fix=fix,
                pictures=html is not None,
                progress=progress,
            )
        )
    _say(audit.summary(report), json)
    if json:
        _write(json, report.json())
    if html:
        _write(html, audit.html_report(report).encode())
    if write_config:
        failed = report.suggestion and report.suggestion.outcome == "failed"
        as_json = write_config.suffix.lower().startswith(".json")
        text = config_text(config, None if failed else report.suggestion, as_json=as_json)
        _write(write_config, text.encode(), mode=0o600)  # A config may hold tokens.
        _say(f"\nWrote {write_config}{'' if report.suggestion and not failed else ', with no setting changed'}.", json)
    return int(any(fail_on == "warning" or finding.severity == "error" for finding in report.findings))


def _self_check(settings: Config, json: Path | None) -> int:
    with _progress_bar() as progress:
        checks = uvloop.run(audit.self_check(settings, progress))
    for check in checks:
        wrong = f": expected {', '.join(check.expected) or 'nothing'}, found {', '.join(check.found) or 'nothing'}"
        _say(f"ok      {check.name}" if check.passed else f"FAILED  {check.name}{wrong}", json)
    passed = sum(check.passed for check in checks)
    _say(f"{passed} of {len(checks)} checks passed.", json)
    if json:
        _write(json, msgspec.json.format(msgspec.json.encode(checks)) + b"\n")
    return int(passed < len(checks))


def _buckets(given: list[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if wrong := [
        text for text, (name, _, selector) in zip(given, pairs, strict=True) if "[" in name or not (name and selector)
    ]:
        raise UsageError(f"--bucket takes NAME=SELECTOR, such as reviews=.review, not {wrong[0]!r}")
    return {name: selector for name, _, selector in pairs}


def _check_outputs(paths: list[Path], config: Path | None, json: Path | None) -> None:
    """Before the audit, which may take minutes."""
    taken = [config.resolve()] if config else []
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(
                f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}"
            )
        if _is_stdout(path) and path is not json:
            raise UsageError("only --json can write to stdout; name a file")
        if path.resolve() in taken:
            raise UsageError(f"{path} is the config or another output; name a file of its own")
        taken.append(path.resolve())


@contextlib.contextmanager
def _progress_bar() -> Iterator[OnProgress]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Auditing", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _is_stdout(path: Path | None) -> bool:
    return str(path) == "-"


def _say(text: str, json: Path | None) -> None:
    stream = sys.stderr if _is_stdout(json) else sys.stdout
    print(text.encode(stream.encoding, "replace").decode(stream.encoding), file=stream, flush=True)


def _write(path: Path, data: bytes, mode: int = 0o666) -> None:
    if _is_stdout(path):
        sys.stdout.buffer.write(data)
        return
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
    except OSError as error:
        raise StillframeError(f"cannot write {path}: {error.strerror}") from None
