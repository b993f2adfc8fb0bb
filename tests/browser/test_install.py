import io
import json
import os
import platform
import shutil
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stillframe.browser.find import download_folder
from stillframe.browser.install import install_browser
from stillframe.errors import LaunchError

VERSION = "150.0.1.2"
PLATFORMS = ("linux64", "linux-arm64", "mac-x64", "mac-arm64")


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, mode in files.items():
            member = zipfile.ZipInfo(f"chrome-headless-shell-any/{name}")
            member.external_attr = mode << 16
            archive.writestr(member, "#!/bin/sh\necho downloaded\n")
    return buffer.getvalue()


ARCHIVE = zipped({"chrome-headless-shell": 0o755, "libEGL.so": 0o755, "locales/en.pak": 0o644})


class Downloads(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(200 if body else 404)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Downloads) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        shells = [{"platform": name, "url": f"{origin}/shell.zip"} for name in PLATFORMS]
        releases = {"channels": {"Stable": {"version": VERSION, "downloads": {"chrome-headless-shell": shells}}}}
        server.files = {"/releases.json": json.dumps(releases).encode(), "/shell.zip": ARCHIVE}
        server.asked = []
        server.install = lambda **options: install_browser(releases_url=f"{origin}/releases.json", **options)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def command(tmp_path, monkeypatch):
    """Empties PATH and the home folder, and gives a way to put a shell script on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("env", "cp", "true"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)

    def add(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return add


@pytest.fixture
def apt(command):
    command("sudo", 'shift; echo "$@" >> "$HOME/sudo.log"; exec "$@"')
    command("apt-cache", "exit 0")
    command("apt-get", 'echo busy; case "$*" in *install*) cp "$0" "$HOME/bin/chromium-headless-shell";; esac')


def test_the_download_is_unpacked_with_its_executable_bits_and_only_once(site):
    shell = site.install()
    assert shell == download_folder() / VERSION / "chrome-headless-shell"
    assert subprocess.check_output([shell]) == b"downloaded\n"
    assert os.access(shell.parent / "libEGL.so", os.X_OK)
    assert not os.access(shell.parent / "locales/en.pak", os.X_OK)
    assert site.install() == shell
    assert site.asked.count("/shell.zip") == 1


def test_simultaneous_installs_leave_one_browser(site):
    together = threading.Barrier(3, timeout=10)
    with ThreadPoolExecutor(3) as pool:
        (shell,) = set(pool.map(lambda _: site.install(report=lambda _: together.wait()), range(3)))
    assert list(download_folder().iterdir()) == [shell.parent]


def test_a_damaged_copy_is_replaced(site):
    site.install().unlink()
    assert site.install().is_file()


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/releases.json", None, "404"),
        ("/releases.json", b"<html>", "list of browsers"),
        ("/shell.zip", None, "404"),
        ("/shell.zip", ARCHIVE[:200], "not a zip file"),
        ("/shell.zip", zipped({"README": 0o644}), "holds no chrome-headless-shell"),
    ],
    ids=["no list", "bad list", "no archive", "cut short", "wrong archive"],
)
def test_a_failed_download_names_the_cause_and_leaves_nothing(path, body, cause, site):
    site.files[path] = body
    with pytest.raises(LaunchError, match=f"{cause}.*CHROME_PATH"):
        site.install()
    assert list(download_folder().glob("*")) == []


def test_a_machine_without_a_build_is_told_so(site, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(LaunchError, match=r"no headless shell for .* riscv64"):
        site.install()


@pytest.mark.parametrize("user", [0, 1000])
def test_apt_comes_first_and_stays_off_standard_output(user, apt, site, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert site.install() == tmp_path / "bin/chromium-headless-shell"
    assert (tmp_path / "sudo.log").exists() == (user != 0)
    assert site.asked == []
    assert capfd.readouterr() == ("", "busy\nbusy\n")


@pytest.mark.parametrize("failing", ["sudo", "apt-cache", "apt-get"])
def test_the_download_takes_over_where_apt_cannot_be_used(failing, apt, command, site, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    command(failing, "exit 1")
    assert site.install().parent.name == VERSION
