"""Installs a headless shell: Debian's package where apt can be used, Chrome for Testing's otherwise."""

import http.client
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec

from stillframe.browser.find import SHELL_NAME, download_folder
from stillframe.errors import LaunchError
from stillframe.urls import redacted

RELEASES_URL = "https://googlechromelabs.github.io/chrome-for-testing/last-known-good-versions-with-downloads.json"

_PACKAGE = "chromium-headless-shell"
_SANDBOX_PACKAGE = "chromium-sandbox"  # Keeps the sandbox usable where user namespaces are switched off.
_APT_TIMEOUT_S = 1200
_SILENCE_TIMEOUT_S = 60
_PLATFORMS = {
    ("linux", "x86_64"): "linux64",
    ("linux", "aarch64"): "linux-arm64",
    ("darwin", "x86_64"): "mac-x64",
    ("darwin", "arm64"): "mac-arm64",
}
_REMEDY = "install Chrome, Chromium or Edge yourself, and set CHROME_PATH if it is in an unusual place"

Report = Callable[[str], None]


class _Download(msgspec.Struct):
    platform: str
    url: Annotated[str, msgspec.Meta(pattern=r"^https?://")]


class _Release(msgspec.Struct):
    version: Annotated[str, msgspec.Meta(pattern=r"^[0-9]+(\.[0-9]+)*$")]  # It becomes a folder's name.
    downloads: dict[str, list[_Download]]


class _Channels(msgspec.Struct, rename="pascal"):
    stable: _Release


class _Releases(msgspec.Struct):
    channels: _Channels


def install_browser(
    report: Report = lambda message: None,
    *,
    use_apt: bool = True,
    folder: Path | None = None,
    releases_url: str = RELEASES_URL,
) -> Path:
    """Install a headless shell where `find_browser` looks, and return its path. Blocks; raises `LaunchError`.

    `report` is told each step, and apt writes to standard error. Like any installer, it follows the proxy
    variables of the environment.
    """
    if use_apt and (installed := _install_package(report)):
        return installed
    return _download(releases_url, folder or download_folder(), report)


def _install_package(report: Report) -> Path | None:
    if not shutil.which("apt-get"):
        return None
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if sudo and not _succeeds([*sudo, "true"], quiet=True):
        return None
    apt_get = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    report(f"Looking for {_PACKAGE} with apt")
    _succeeds([*apt_get, "update"])  # One broken source fails the update, and the others are still of use.
    if not _succeeds(["apt-cache", "show", _PACKAGE], quiet=True):
        return None
    report(f"Installing {_PACKAGE}")
    installed = _succeeds([*apt_get, "install", "-y", "--no-install-recommends", _PACKAGE, _SANDBOX_PACKAGE])
    if installed and (path := shutil.which(_PACKAGE)):
        return Path(path)
    report(f"apt could not install {_PACKAGE}")
    return None


def _succeeds(command: list[str], *, quiet: bool = False) -> bool:
    output = subprocess.DEVNULL if quiet else 2  # Standard output is kept for the caller's result.
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=_APT_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def _download(releases_url: str, folder: Path, report: Report) -> Path:
    version, url = _stable_release(releases_url)
    executable = folder / version / SHELL_NAME
    if shutil.which(executable):
        return executable
    report(f"Downloading Chrome for Testing {version} (headless shell) into {folder}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Beside its destination, so that one rename makes the whole browser appear.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
            archive = Path(scratch, "download.zip")
            with urllib.request.urlopen(url, timeout=_SILENCE_TIMEOUT_S) as reply, archive.open("wb") as file:
                shutil.copyfileobj(reply, file)
            _publish(_unpack(archive, Path(scratch, "unpacked")), executable.parent)
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise LaunchError(f"could not install {redacted(url)} into {folder}: {error}; {_REMEDY}") from None
    return executable


def _stable_release(releases_url: str) -> tuple[str, str]:
    """The current version, and the address of its headless shell for this machine."""
    try:
        with urllib.request.urlopen(releases_url, timeout=_SILENCE_TIMEOUT_S) as reply:
            release = msgspec.json.decode(reply.read(), type=_Releases).channels.stable
    except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
        raise LaunchError(
            f"could not read the list of browsers at {redacted(releases_url)}: {error}; {_REMEDY}"
        ) from None
    wanted = _PLATFORMS.get((sys.platform, platform.machine()))
    for download in release.downloads.get(SHELL_NAME, ()):
        if download.platform == wanted:
            return release.version, download.url
    raise LaunchError(f"Chrome for Testing has no headless shell for {sys.platform} on {platform.machine()}; {_REMEDY}")


def _unpack(archive: Path, into: Path) -> Path:
    """Returns the folder that holds the executable."""
    with zipfile.ZipFile(archive) as files:
        for member in files.infolist():
            path = Path(files.extract(member, into))
            if member.external_attr >> 16 & 0o111:  # zipfile drops permissions.
                path.chmod(0o755)
    executable = next(into.glob(f"*/{SHELL_NAME}"), None)
    if executable is None:
        raise zipfile.BadZipFile(f"the archive holds no {SHELL_NAME}")
    executable.chmod(0o755)
    return executable.parent


def _publish(unpacked: Path, destination: Path) -> None:
    try:
        unpacked.rename(destination)
    except OSError:
        if shutil.which(destination / SHELL_NAME):
            return  # Another process installed the same version meanwhile.
        shutil.rmtree(destination)
        unpacked.rename(destination)
