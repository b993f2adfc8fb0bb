"""The output folder. Files are staged beside it and moved in only once the whole run has succeeded."""

import contextlib
import fcntl
import filecmp
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from stillframe.errors import CrawlError, UsageError

STAGING = ".stillframe-staging"
CLASHES = (FileExistsError, NotADirectoryError, IsADirectoryError)

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Filed(NamedTuple):
    """A body in a file of its own."""

    name: str
    staged: bool
    """False if the output folder has that very file already."""


class Spooled(NamedTuple):
    offset: int
    length: int


Place = Filed | Spooled


class Stage(NamedTuple):
    """The part of the output that any thread or process may write to. Paths are strings for speed."""

    new: str
    out: str

    def put(self, filename: str, body: bytes) -> bool:
        """Stage a file; false if the output has it already. Raises one of `CLASHES` if the name is taken."""
        if _holds(f"{self.out}/{filename}", body):
            return False
        path = f"{self.new}/{filename}"
        try:
            os.mkdir(path.rpartition("/")[0])  # noqa: PTH102
        except FileExistsError:
            pass
        except FileNotFoundError:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, _CREATE, 0o666)
        try:
            _write_all(descriptor, body)
        finally:
            os.close(descriptor)
        return True


class Output:
    """A context manager. Leaving it without `commit` leaves the folder as it was."""

    def __init__(self, out: Path, spool: int | None = None) -> None:
        self.root = out.resolve()
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"the output folder {out} is a file")
        # A rename cannot leave its file system, and a folder that is deployed is no place for work in progress.
        inside = self.root.exists() and (os.path.ismount(self.root) or not os.access(self.root.parent, os.W_OK))
        self._work = self.root / STAGING if inside else self.root.with_name(f".{self.root.name}{STAGING}")
        self.stage = Stage(str(self._work / "new"), str(self.root))
        self._spool = spool
        self._spooled = 0
        self._staged: set[str] = set()
        self._outside: dict[Path, bytes] = {}

    def __enter__(self) -> Self:
        try:
            self._work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CrawlError(f"cannot write to {self.root}: {error.strerror}") from None
        self._lock = os.open(self._work, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise CrawlError(f"another crawl is writing to {self.root}") from None
        for name in ("new", "old"):
            shutil.rmtree(self._work / name, ignore_errors=True)  # A run that was killed leaves them.
            (self._work / name).mkdir()
        return self

    def __exit__(self, *exc_info: object) -> None:
        shutil.rmtree(self._work, ignore_errors=True)
        os.close(self._lock)

    def spool(self, body: bytes) -> Place:
        """Keep a body that has no file, for as long as this object lives."""
        if not body:
            return Spooled(0, 0)
        if self._spool is None:
            self._spool, name = tempfile.mkstemp(dir=self._work)
            Path(name).unlink()
            weakref.finalize(self, os.close, self._spool)
        _write_all(self._spool, body)
        self._spooled += len(body)
        return Spooled(self._spooled - len(body), len(body))

    def adopt(self, filename: str, *, staged: bool) -> Place:
        """Take note of what `Stage.put` did elsewhere."""
        if staged:
            self._staged.add(filename)
        return Filed(filename, staged)

    def read(self, place: Place) -> bytes:
        if isinstance(place, Spooled):
            return os.pread(self._spool, place.length, place.offset) if self._spool is not None else b""
        return Path(self.stage.new if place.staged and self._staged else self.root, place.name).read_bytes()

    def withdraw(self, place: Place) -> None:
        """Take a file off the stage, with the folders that were made for it."""
        if isinstance(place, Filed) and place.staged and place.name in self._staged:
            self._staged.remove(place.name)
            (path := Path(self.stage.new, place.name)).unlink()
            with contextlib.suppress(OSError):
                for folder in path.parents[: place.name.count("/")]:
                    folder.rmdir()

    def write(self, filename: str, body: bytes) -> None:
        """Stage a file in place of any other. The name may lead outside the folder."""
        path = Path(os.path.normpath(self.root / filename))
        if not path.is_relative_to(self.root):
            self._outside[path] = body
            return
        name = path.relative_to(self.root).as_posix()
        self.withdraw(Filed(name, True))
        with _naming_clashes(name):
            self.adopt(name, staged=self.stage.put(name, body))

    def copy(self, filename: str, source: Path) -> None:
        present = self.root / filename
        if present.is_file() and _same(source, present):
            return
        with _naming_clashes(filename):
            (path := Path(self.stage.new, filename)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, path)
        self._staged.add(filename)

    def commit(self) -> int:
        """Move what is staged into place, each file atomically, and return how many. A failure undoes it all."""
        new = Path(self.stage.new)
        count = len(self._staged)
        with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as undo:
            moves = list(self._moves(new, self.root)) if self.root.exists() else [(new, self.root, False)]
            for path, body in self._outside.items():
                if not _holds(str(path), body):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    beside = path.with_name(f".{path.name}{STAGING}")
                    cleanup.callback(beside.unlink, missing_ok=True)
                    beside.write_bytes(body)
                    moves.append((beside, path, os.path.lexists(path)))
                    count += 1
            # If the process is killed here, the copies of what a render replaces are already in place.
            moves.sort(key=lambda move: move[2])
            for number, (source, target, replaces) in enumerate(moves):
                if replaces:
                    _keep(target, backup := self._work / "old" / str(number))
                source.replace(target)
                undo.callback(shutil.move, backup if replaces else target, target if replaces else source)
            undo.pop_all()
        self._staged.clear()
        return count

    def _moves(self, staged: Path, folder: Path) -> Iterator[tuple[Path, Path, bool]]:
        for source in staged.iterdir():
            target = folder / source.name
            if not os.path.lexists(target):
                yield source, target, False
            elif source.is_dir() != target.is_dir():
                kind = "folder" if source.is_dir() else "file"
                raise CrawlError(f"{target} is in the way of a {kind} of that name; remove it")
            elif not source.is_dir():
                yield source, target, True
            elif target.is_symlink() and not target.resolve().is_relative_to(self.root):
                raise CrawlError(f"{target} is a link to a folder outside the output, so no page is written there")
            else:
                yield from self._moves(source, target)


@contextlib.contextmanager
def _naming_clashes(filename: str) -> Iterator[None]:
    try:
        yield
    except CLASHES:
        raise CrawlError(f"{filename} collides with another file or folder of the export") from None


def _holds(path: str, body: bytes) -> bool:
    try:
        return os.stat(path).st_size == len(body) and Path(path).read_bytes() == body  # noqa: PTH116
    except OSError:
        return False


def _same(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # It remembers by size and time, which reproducible builds keep equal.
    return filecmp.cmp(one, other, shallow=False)


def _keep(path: Path, backup: Path) -> None:
    try:
        os.link(path, backup, follow_symlinks=False)
    except OSError:
        shutil.copy2(path, backup, follow_symlinks=False)


def _write_all(descriptor: int, body: bytes) -> None:
    written = os.write(descriptor, body)
    while written < len(body):
        written += os.write(descriptor, memoryview(body)[written:])
