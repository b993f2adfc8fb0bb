"""One Chromium process tree and the pipe to it."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import cast

from stillframe.browser.cdp import Connection, Json, Session
from stillframe.browser.find import find_browser
from stillframe.browser.flags import command_line
from stillframe.browser.profile import Profile, sweep_profiles
from stillframe.browser.trust import trust_environment
from stillframe.config import Config
from stillframe.errors import BrowserError, BrowserLost, LaunchError, NoAnswer, PageCrashed

# Chromium reads commands from descriptor 3 and writes to 4, and exits when they close.
_REDIRECT = 'exec "$0" "$@" 3<&0 4>&1 </dev/null >&2'
_KEPT_OUTPUT_BYTES = 4096
_EXIT_TIMEOUT_S = 5.0
_PULSE_TIMEOUT_S = 3.0


class _Process(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = b""
        self.exited = asyncio.Event()
        self.output_ended = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.SubprocessTransport, transport)
        self.pid = self.transport.get_pid()
        self.connection = Connection(cast(asyncio.WriteTransport, self.transport.get_pipe_transport(0)))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.connection.receive(data)
        else:
            self.output = (self.output + data)[-_KEPT_OUTPUT_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self.output_ended.set()
        else:
            self.connection.close()

    def process_exited(self) -> None:
        self.kill()
        self.exited.set()
        self.connection.close()

    def kill(self) -> None:
        """End the whole group: some launchers are scripts that keep the browser as a child."""
        if not self.exited.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


class Browser:
    """Use `Browser.launch`, and `close` what it returns."""

    def __init__(self, process: _Process, profile: Profile, *, images: bool, paced: bool) -> None:
        self.images = images
        self.paced = paced
        """Whether its tabs can be made to draw a frame only when asked."""
        self.connection = process.connection
        self.session: Session = process.connection.browser
        self.user_agent = ""
        self.version = ""
        self.renders = 0
        self._process = process
        self._profile = profile
        self._closing: asyncio.Task[None] | None = None
        self.session.listeners["Target.detachedFromTarget"] = self.target_detached

    @classmethod
    async def launch(cls, config: Config, *, images: bool) -> "Browser":
        executable = find_browser(config.browser_launch_options.executable_path or config.chrome_path)
        paced = "headless" in executable.name and sys.platform == "linux"
        sweep_profiles()
        profile = Profile()
        try:
            process = await _spawn(executable, config, profile, images=images, paced=paced)
        except BaseException:
            profile.remove()
            raise
        browser = cls(process, profile, images=images, paced=paced)
        try:
            version = await browser.session.call(
                "Browser.getVersion", timeout=config.browser_launch_options.timeout / 1000
            )
        except BaseException as error:
            if isinstance(error, BrowserError):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.output_ended.wait(), 1)
            await browser.close()
            if isinstance(error, BrowserError):
                raise LaunchError(_explained(executable, process.output.decode(errors="replace"), error)) from None
            raise
        browser.user_agent = version["userAgent"].replace("HeadlessChrome", "Chrome")
        browser.version = version["product"].partition("/")[2]
        return browser

    @property
    def alive(self) -> bool:
        return self.session.error is None

    async def check_pulse(self) -> None:
        """Raises `BrowserLost`, and kills the browser, if it is the browser itself that has stopped answering."""
        try:
            await self.session.call("Browser.getVersion", timeout=_PULSE_TIMEOUT_S)
        except NoAnswer:
            await self.close()
            raise BrowserLost("the browser stopped answering") from None

    def target_detached(self, event: Json) -> None:
        if session := self.connection.sessions.get(event["sessionId"]):
            session.end(PageCrashed("the page was closed"))

    def close(self) -> asyncio.Future[None]:
        """Kill the processes now; the result is ready when they and the profile are gone."""
        if self._closing is None:
            self._process.kill()
            self.connection.close()
            self._closing = asyncio.create_task(self._clean_up())
        return asyncio.shield(self._closing)

    async def _clean_up(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT_S):
                await self._process.exited.wait()
                await self._process.output_ended.wait()  # Every child holds that pipe until it is dead.
        self._process.transport.close()
        self._profile.remove()


async def _spawn(executable: Path, config: Config, profile: Profile, *, images: bool, paced: bool) -> _Process:
    # Chromium's own temporary files then go when the profile does.
    environment = {**os.environ, "TMPDIR": str(profile.path), **config.browser_launch_options.env}
    if config.network.ca_file:
        environment |= await trust_environment(Path(config.network.ca_file), profile.path)
    flags = command_line(config, profile.path, images=images, shell=paced)
    _, process = await asyncio.get_running_loop().subprocess_exec(
        _Process, "/bin/sh", "-c", _REDIRECT, str(executable), *flags, env=environment, start_new_session=True
    )
    return process


def _explained(executable: Path, output: str, error: BrowserError) -> str:
    if "sandbox" in output.lower() or "namespace" in output.lower():
        remedy = (
            "The kernel refused Chromium's sandbox. Allow unprivileged user namespaces (or install chromium-sandbox),"
            " or set `sandbox = false` if you trust every page that you render."
        )
    elif "shared librar" in output:
        remedy = "Install that library, or your system's Chromium package, which brings all that it needs."
    else:
        remedy = "Set CHROME_PATH to a working browser, or unset it and run `stillframe install-browser`."
    said = "\n".join(f"  {line}" for line in output.strip().splitlines()[-12:]) or f"  {error}"
    return f"{executable} did not start:\n{said}\n{remedy}"
