"""Which device a crawler stands for, and how a tab becomes that device."""

import re

from stillframe.browser.cdp import Json
from stillframe.browser.tab import Tab
from stillframe.config import Config, Device
from stillframe.errors import ConfigError

# Middleware and nginx recipes written for prerender.io look for this to keep a render from calling itself.
_LOOP_GUARD = " Prerender (+https://github.com/prerender/prerender)"

_TABLET = re.compile(r"ipad|tablet|android(?!.*mobile)", re.IGNORECASE)
_MOBILE = re.compile(r"mobile|iphone", re.IGNORECASE)
_NARROWEST_TABLET = 600


def device_for(user_agent: str, config: Config) -> str:
    """The name of the device whose page a crawler with this user agent wants."""
    user_agent = user_agent[:512]
    name = "tablet" if _TABLET.search(user_agent) else "mobile" if _MOBILE.search(user_agent) else None
    return name if name and name in config.devices else config.default_device


def named_device(name: str, config: Config) -> Device:
    if name not in config.devices:
        raise ConfigError(f"there is no device {name!r}; use one of {', '.join(config.devices)}, or define it")
    return config.devices[name]


def emulation(device: Device, config: Config, tab: Tab) -> dict[str, Json]:
    """Every setting is always given, so that none survives from the tab's previous render."""
    viewport = device.viewport
    metrics: Json = {
        "width": viewport.width,
        "height": viewport.height,
        "screenWidth": viewport.width,
        "screenHeight": viewport.height,
        "deviceScaleFactor": viewport.device_scale_factor,
        "mobile": viewport.is_mobile,
    }
    if viewport.is_mobile or viewport.is_landscape:
        kind, angle = ("landscapePrimary", 90) if viewport.is_landscape else ("portraitPrimary", 0)
        metrics["screenOrientation"] = {"type": kind, "angle": angle}
    if not tab.kind.draws:
        # The whole viewport is laid out, but almost nothing is rastered.
        metrics |= {"scale": 0.1, "dontSetVisibleSize": True}
    locale = config.locale.replace("_", "-")
    languages = ",".join(dict.fromkeys((locale, locale.partition("-")[0])))
    return {
        "Emulation.setDeviceMetricsOverride": metrics,
        "Emulation.setTouchEmulationEnabled": {"enabled": viewport.has_touch},
        "Emulation.setUserAgentOverride": _identity(device, tab) | {"acceptLanguage": languages},
        "Emulation.setLocaleOverride": {"locale": locale},
        "Emulation.setTimezoneOverride": {"timezoneId": config.timezone},
    }


def _identity(device: Device, tab: Tab) -> Json:
    viewport, agent = device.viewport, tab.browser.user_agent
    phone = viewport.is_mobile and min(viewport.width, viewport.height) < _NARROWEST_TABLET
    if viewport.is_mobile:
        agent = re.sub(r"\(.*?\)", "(Linux; Android 10; K)", agent, count=1)
        agent = agent.replace(" Safari/", " Mobile Safari/") if phone else agent
    agent = device.user_agent or agent
    return {
        "userAgent": agent if "Prerender" in agent else agent + _LOOP_GUARD,
        "userAgentMetadata": {
            "brands": [{"brand": "Chromium", "version": tab.browser.version.partition(".")[0]}],
            "platform": "Android" if viewport.is_mobile else "Linux",
            "platformVersion": "",
            "architecture": "",
            "model": "",
            "mobile": phone,
        },
    }
