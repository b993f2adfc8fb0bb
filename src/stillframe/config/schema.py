"""Every setting, with its type and default."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from stillframe.config.base import Count, Positive, Secret, Section, Text
from stillframe.config.proxy import ProxySettings
from stillframe.config.store import StoreSettings

Side = Annotated[int, Meta(gt=0, le=16_384)]

ResourceType = Literal[
    "image", "media", "font", "stylesheet", "script", "xhr", "fetch", "eventsource", "websocket", "texttrack",
    "prefetch", "manifest", "ping", "other",
]  # fmt: skip


class Viewport(Section, frozen=True, kw_only=True):
    width: Side
    height: Side
    device_scale_factor: Annotated[float, Meta(gt=0, le=4)] = 1
    is_mobile: bool = False
    has_touch: bool = False
    is_landscape: bool = False


class Device(Section, frozen=True, kw_only=True):
    viewport: Viewport
    user_agent: str | None = None


def _default_devices() -> dict[str, Device]:
    return {
        "desktop": Device(viewport=Viewport(width=1920, height=1080)),
        "mobile": Device(viewport=Viewport(width=390, height=844, is_mobile=True, has_touch=True)),
        "tablet": Device(viewport=Viewport(width=768, height=1024, is_mobile=True, has_touch=True)),
    }


class Block(Section, frozen=True, kw_only=True):
    resource_types: tuple[ResourceType, ...] = ("image", "media")
    url_patterns: tuple[Text, ...] = ()
    trackers: bool = True


class Navigation(Section, frozen=True, kw_only=True):
    render_budget_ms: Positive = 60_000
    follow_redirects: bool = False


class Settle(Section, frozen=True, kw_only=True):
    real_time: bool = False
    horizon_ms: Count = 5_000
    third_party_ms: Count = 3_000
    long_poll_ms: Positive = 8_000
    long_poll_memory_ms: Count = 300_000
    hang_ms: Positive = 10_000
    thin_chars: Count = 200


class Scroll(Section, frozen=True, kw_only=True):
    enabled: bool = True
    max_rounds: Positive = 10


class AttributeRule(Section, frozen=True, kw_only=True):
    selector: str
    attributes: tuple[str, ...]


class PostProcess(Section, frozen=True, kw_only=True):
    strip_scripts: bool = True
    inline_empty_style_sheets: bool = True
    minify_inline_css: bool = False
    prune_unmatched_css: bool = False
    flatten_shadow_dom: bool | None = None
    resolve_lazy_images: bool = False
    strip_blocked_resources: bool = False
    remove_overlays: bool = True
    remove_selectors: tuple[str, ...] = ("link[rel=import]", "link[as=script]", "script#__NEXT_DATA__")
    remove_attributes: tuple[AttributeRule, ...] = ()
    base: bool = False


class Network(Section, frozen=True, kw_only=True):
    http_proxy: Secret | None = None
    https_proxy: Secret | None = None
    no_proxy: str = ""
    ca_file: str | None = None


class Override(Section, frozen=True, kw_only=True):
    host: Text | None = None
    path_pattern: str | None = None
    config: dict[str, Any]


class Config(Section, frozen=True, kw_only=True):
    devices: dict[str, Device] = field(default_factory=_default_devices)
    default_device: str = "desktop"
    block: Block = Block()
    navigation: Navigation = Navigation()
    settle: Settle = Settle()
    scroll: Scroll = Scroll()
    post_process: PostProcess = PostProcess()
    incognito_pages: bool = False

    overrides: tuple[Override, ...] = ()
    allow: tuple[str, ...] = ()
    network: Network = Network()
    host_resolver_rules: dict[str, str] = field(default_factory=dict)
    concurrency: Count | None = None
    max_waiting: Count = 1_000
    max_memory_mb: Positive | None = None
    max_page_memory_mb: Positive = 1_024
    browser_expiration_threshold: Positive = 2_000
    chrome_path: str | None = None
    sandbox: bool = True
    store: StoreSettings = StoreSettings()
    proxy: ProxySettings = ProxySettings()


PER_RENDER = frozenset(Config.__struct_fields__[: Config.__struct_fields__.index("overrides")])
"""The settings before `overrides` may differ from one render to the next."""
