"""What an integration is, and what it sees."""

from collections.abc import Sequence
from pathlib import Path

from stillframe.crawl.options import Eventually, Options, settled
from stillframe.crawl.output import Output
from stillframe.crawl.records import EmittedFile, RedirectRecord, RenderedPage, Result, SkippedPage
from stillframe.crawl.routes import Site
from stillframe.crawl.transports.base import Transport
from stillframe.errors import UsageError


class Context:
    """The lists grow during the run, and are complete and sorted by teardown."""

    def __init__(self, site: Site, options: Options, output: Output, result: Result, transport: Transport) -> None:
        self.mode = options.mode
        self.origin = site.origin
        self.site = site
        self.out_dir: Path = output.root
        self.partial = options.only is not None
        """Whether only some pages are rebuilt, so that the lists do not describe the whole site."""
        self.pages: Sequence[RenderedPage] = result.pages
        self.redirects: Sequence[RedirectRecord] = result.redirects
        self.skipped: Sequence[SkippedPage] = result.skipped
        self.files: Sequence[EmittedFile] = result.files
        self.options = options
        self.output = output
        self.transport = transport
        self._result = result

    @property
    def duration_ms(self) -> float:
        """Of the crawl, by teardown."""
        return self._result.duration_ms

    def emit_file(self, filename: str, contents: str | bytes) -> None:
        """Write a file with the pages, in place of any earlier one. `../` or an absolute path leads outside."""
        filename = str(filename)
        if not isinstance(contents, str | bytes) or "\0" in filename or Path(filename).name in ("", ".."):
            raise UsageError(
                f"emit_file needs a file's name and text or bytes, not {filename!r} and {type(contents).__name__}"
            )
        self._result.files.append(EmittedFile(filename, contents))

    def current_file(self, filename: str) -> bytes | None:
        """What the file would hold if nothing more were emitted: an earlier emission, a copy or what is there now."""
        for file in reversed(self.files):
            if file.filename == filename:
                return file.data
        present = self.out_dir / filename
        source = None if self.partial and present.is_file() else self.transport.other_files(self).get(filename)
        return (source or present).read_bytes() if source or present.is_file() else None

    def warn(self, message: str) -> None:
        self._result.warnings.append(message)

    async def notify(self, hook: str) -> None:
        for integration in self.options.integrations:
            if method := getattr(integration, hook, None):
                try:
                    await settled(method(self))
                except Exception as error:
                    error.add_note(f"in the {hook} of the integration {getattr(integration, 'name', integration)}")
                    raise


class Integration:
    """Subclass it, or pass any object with some of these members. The hooks may be coroutine functions."""

    name = "integration"
    handles_redirects = False
    """Whether it writes a host's redirect rules, so that no stubs are wanted."""

    def setup(self, context: Context) -> Eventually[None]:
        """Before the first page."""
        return None

    def teardown(self, context: Context) -> Eventually[None]:
        """After the last page, before anything is written. Raising fails the run."""
        return None


class Shipped(Integration):
    shipped = True
    """It reads nothing but its context, so it does not mind which process rendered a page."""
