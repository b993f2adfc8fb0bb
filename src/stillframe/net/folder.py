"""Finds the file for a URL path, as a static host with a single-page fallback does."""

import mimetypes
from pathlib import Path
from urllib.parse import unquote

# The built-in table alone, so that the answer does not depend on the machine.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".js": "text/javascript", ".mjs": "text/javascript", ".map": "application/json", ".md": "text/markdown",
    ".webp": "image/webp", ".woff": "font/woff", ".woff2": "font/woff2", ".ttf": "font/ttf", ".otf": "font/otf",
    ".xhtml": "application/xhtml+xml",
}  # fmt: skip


def media_type(file: Path) -> str:
    return _TYPES.get(file.suffix.lower(), "application/octet-stream")


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def locate(self, url_path: str, *, fallback: bool = True) -> Path | None:
        """The file that answers a path, never outside the root or hidden, as `.env` and `.git` are.

        With `fallback`, a missing path that does not name a known kind of file gets the nearest `200.html` or
        `index.html` above it.
        """
        parts = [part for part in unquote(url_path).split("/") if part]
        if any(part.startswith(".") and part != ".well-known" for part in parts):
            return None
        target = self.root.joinpath(*parts)
        candidates = [target, target / "index.html", *([Path(f"{target}.html")] if parts else [])]
        if fallback and target.suffix.lower() not in _TYPES:
            above = (self.root.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1))
            candidates += (folder / name for folder in above for name in ("200.html", "index.html"))
        return next(filter(self._holds, candidates), None)

    def _holds(self, file: Path) -> bool:
        try:
            return file.is_file() and file.resolve().is_relative_to(self.root)
        except (OSError, ValueError):
            return False
