"""A report as one HTML file, with no scripts and nothing to fetch."""

import base64
from importlib.resources import files
from typing import NamedTuple

import jinja2

from stillframe.audit import wording
from stillframe.audit.results import Finding, PageAudit, Report

_MARGIN = 120


class _Window(NamedTuple):
    top: int
    height: int


def html_report(report: Report, title: str = "Stillframe audit") -> str:
    """It has screenshots if the audit was run with `pictures=True`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(report=report, title=title, wording=wording, window_on=_window_on)


def _window_on(page: PageAudit, finding: Finding | None) -> _Window | None:
    """The part of the pictures to show: around the first of the finding's boxes, or else the first screen."""
    live, served = page.live_picture, page.served_picture
    if not (live and served):
        return None
    if finding is None:
        return _Window(0, live.screen)
    boxes, picture = (finding.live_boxes, live) if finding.live_boxes else (finding.served_boxes, served)
    spans = [(y, y + height) for x, y, width, height in boxes if 0 <= y < picture.height and -width < x < picture.width]
    if not spans:
        return None
    top = max(min(spans)[0] - _MARGIN, 0)
    bottom = max(end for start, end in spans if start < top + live.screen) + _MARGIN
    return _Window(top, min(max(bottom - top, live.width // 3), live.screen))
