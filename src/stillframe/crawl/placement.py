"""Settles which page gets which file, once all are known, so that the outcome does not depend on their order."""

import contextlib
import html
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from stillframe.crawl.output import Filed, Output
from stillframe.crawl.records import RedirectRecord, RenderedPage, Result, SkippedPage
from stillframe.crawl.routes import Site, checked_filename, normalize_path, normalize_route, output_filename
from stillframe.errors import InvalidUrl


class Names:
    """The files of an export, with the page that has each."""

    def __init__(self) -> None:
        self.files: dict[str, RenderedPage] = {}
        self._folders: dict[str, RenderedPage] = {}
        self._folded: dict[str, RenderedPage] = {}

    def claim(self, page: RenderedPage) -> None:
        self.files[page.filename] = self._folded[_fold(page.filename)] = page
        for folder in _folders_of(page.filename):
            self._folders.setdefault(folder, page)

    def rival(self, filename: str) -> RenderedPage | None:
        """The page that has this name, needs it as a folder, or has one of its folders as a file."""
        if rival := self.files.get(filename) or self._folders.get(filename):
            return rival
        return next((self.files[folder] for folder in _folders_of(filename) if folder in self.files), None)

    def twin(self, filename: str) -> RenderedPage | None:
        """The page whose file is the same one where letter case does not count."""
        return self._folded.get(_fold(filename))


def settle_names(
    result: Result, output: Output, site: Site, auto_subfolder_index: bool, *, stubs: bool
) -> list[SkippedPage]:
    """Give each page its file, and each redirect its stub. Returns the pages that collide.

    A page that loses its file moves to `result.skipped`. Two that differ in case only are both kept if they can be.
    """
    names, collisions, lost = Names(), [], set()
    pages = [page for page in (*result.pages, *result.assets) if page.emitted and not page.redirect]
    folders = {folder for page in pages for folder in _folders_of(page.filename)}
    ignores_case = Path(output.stage.new).with_name("NEW").exists()
    for page in pages:
        if page.filename in folders and "." not in page.filename.rpartition("/")[2]:
            page.filename += "/index.html"
        rival = names.rival(page.filename)
        twin = None if rival else names.twin(page.filename)
        if twin and ignores_case:
            rival = twin
        if other := rival or twin:
            how = "differ only in letter case" if twin else "cannot both be written"
            cause = f"collides with {other.path}: {page.filename} and {other.filename} {how}"
            collision = SkippedPage(page.path, cause, page.referrers)
        if rival:
            same = rival.filename == page.filename and rival.body == page.body
            _unstage(rival, page)
            if not same:
                collisions.append(collision)
                result.skipped.append(collision)
                lost.add(page)
            continue
        if twin:
            collisions.append(collision)
            result.warnings.append(f"{page.path} {cause}")
        names.claim(page)
    if lost:
        for records in (result.pages, result.assets):
            records[:] = [page for page in records if page not in lost]
        result.skipped.sort(key=lambda skipped: skipped.path)
    _make_stubs(result, names, site, auto_subfolder_index, stubs=stubs)
    return collisions


def stage_pages(result: Result, output: Output) -> set[str]:
    """Make the stage agree with the pages as callbacks have left them. Returns the names of their files."""
    pages = [*result.pages, *result.assets]
    _unstage(*(page for page in pages if not page.emitted or not _is_in_its_file(page)))
    names = {page.filename for page in pages if page.emitted and _is_in_its_file(page)}
    for page in pages:
        if page.emitted and page.filename not in names:
            output.write(checked_filename(page.filename), page.body)
            names.add(page.filename)
    return names


def stub(target: str) -> str:
    url = html.escape(target)
    return (
        f'<!doctype html><html><head><meta charset="utf-8"><meta http-equiv="refresh" content="0; url={url}">'
        f'<link rel="canonical" href="{url}"></head></html>\n'
    )


def _make_stubs(result: Result, names: Names, site: Site, auto_subfolder_index: bool, *, stubs: bool) -> None:
    hops = {redirect.source: redirect for redirect in result.redirects}
    for page in result.pages:
        if page.redirect:
            page.html = stub(target := _destination(page.redirect, hops))
            # The page that it points to is not among the names if this run leaves it out.
            with contextlib.suppress(InvalidUrl):
                if target.startswith("/") and site.holds(target):
                    page.emitted &= page.filename != output_filename(site.relative(target), auto_subfolder_index)
            # A stub for `/index.html` or `/About` must not take the file of the page that it points to.
            page.emitted = page.emitted and stubs and not (names.rival(page.filename) or names.twin(page.filename))
            if page.emitted:
                names.claim(page)


def _destination(first: RedirectRecord, hops: dict[str, RedirectRecord]) -> str:
    """The end of the chain, or the next hop if it has none."""
    hop, seen = first, {first.source}
    while hop.to.startswith("/") and (onward := hops.get(normalize_route(hop.to)) or hops.get(normalize_path(hop.to))):
        if onward.source in seen:
            return first.to
        seen.add(onward.source)
        hop = onward
    return hop.to


def _is_in_its_file(page: RenderedPage) -> bool:
    return isinstance(page.place, Filed) and page.place.name == page.filename


def _unstage(*pages: RenderedPage) -> None:
    for page in pages:
        if isinstance(page.place, Filed):
            page.body = page.body


def _folders_of(filename: str) -> Iterator[str]:
    while filename := filename.rpartition("/")[0]:
        yield filename


def _fold(filename: str) -> str:
    return filename.lower() if filename.isascii() else unicodedata.normalize("NFC", filename).casefold()
