"""Finds a Chromium to drive."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from stillframe.errors import LaunchError

SHELL_NAME = "chrome-headless-shell"

_SHELL_COMMANDS = ("chromium-headless-shell", SHELL_NAME)
_SHELL_FILES = ("/usr/bin/chromium-headless-shell", "/usr/lib64/chromium-browser/headless_shell")
_BROWSER_COMMANDS = (
    "chromium",
    "chromium-browser",
    "google-chrome-stable",
    "google-chrome",
    "chrome",
    "google-chrome-beta",
    "google-chrome-unstable",
    "google-chrome-canary",
    "microsoft-edge-stable",
    "microsoft-edge",
    "microsoft-edge-beta",
    "microsoft-edge-dev",
)
_LINUX_FILES = (
    "/usr/bin/chromium",
    "/usr/bin/chromium-browser",
    "/opt/google/chrome/chrome",
    "/opt/google/chrome-beta/chrome",
    "/opt/google/chrome-unstable/chrome",
    "/opt/google/chrome-canary/chrome",
    "/opt/microsoft/msedge/msedge",
    "/snap/bin/chromium",
)
_MAC_FOLDERS = ("/Applications", "~/Applications")
_MAC_APPS = (
    "Chromium",
    "Google Chrome",
    "Google Chrome Beta",
    "Google Chrome Dev",
    "Google Chrome Canary",
    "Google Chrome for Testing",
    "Microsoft Edge",
    "Microsoft Edge Beta",
    "Microsoft Edge Dev",
    "Microsoft Edge Canary",
)


def find_browser(path: str | None = None) -> Path:
    """The executable that `path` names (a file, a command or a macOS app), or else the best one installed.

    A headless shell comes first, the system's before a downloaded one, since it renders several times faster than
    a full browser. Raises `LaunchError`.
    """
    if path:
        return _named(path)
    for candidate in _candidates():
        if found := shutil.which(candidate):
            return Path(found).absolute()
    raise LaunchError(
        "no Chrome, Chromium or Edge was found; run `stillframe install-browser`, or set CHROME_PATH to a browser"
    )


def download_folder() -> Path:
    """Where `install_browser` keeps what it downloads, in one folder per version."""
    return cache_folder() / "browsers"


def cache_folder() -> Path:
    if sys.platform == "darwin":
        cache = "~/Library/Caches"
    else:
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return _expanded(cache) / "stillframe"


def _named(name: str) -> Path:
    path = _expanded(name)
    if path.suffix == ".app" and path.is_dir():
        path = _inside_app(path)
    if found := shutil.which(path.absolute() if "/" in name else path):
        return Path(found).absolute()
    fault = "is not an executable file" if path.exists() else "does not exist"
    raise LaunchError(
        f"the browser {name} {fault}; correct CHROME_PATH or the setting that names it,"
        " or remove that and run `stillframe install-browser`"
    )


def _candidates() -> Iterator[str | Path]:
    yield from _SHELL_COMMANDS
    yield from _SHELL_FILES
    yield from sorted(download_folder().glob(f"[0-9]*/{SHELL_NAME}"), key=_version, reverse=True)
    yield from _BROWSER_COMMANDS
    if sys.platform == "darwin":
        yield from (_inside_app(_expanded(folder) / f"{app}.app") for app in _MAC_APPS for folder in _MAC_FOLDERS)
    else:
        yield from _LINUX_FILES


def _inside_app(app: Path) -> Path:
    return app / "Contents" / "MacOS" / app.stem


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib raises for a user who has no home.


def _version(executable: Path) -> list[int]:
    return [int(part) for part in executable.parent.name.split(".") if part.isdecimal()]
