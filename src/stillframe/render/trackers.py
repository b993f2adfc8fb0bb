"""Well-known analytics and advertising services."""

import re

# Where visits are reported, as `host/path prefix`. A host stands for its subdomains too.
_COLLECTORS = (
    "google-analytics.com/collect", "google-analytics.com/g/collect", "google-analytics.com/j/collect",
    "google-analytics.com/r/collect", "google-analytics.com/batch", "google-analytics.com/__utm.gif",
    "analytics.google.com/g/collect", "google.com/ccm/collect", "google.com/pagead/", "stats.g.doubleclick.net/",
    "googleads.g.doubleclick.net/pagead/", "ad.doubleclick.net/", "fls.doubleclick.net/", "td.doubleclick.net/",
    "securepubads.g.doubleclick.net/gampad/", "pagead2.googlesyndication.com/pagead/gen_204",
    "googleadservices.com/pagead/conversion/", "facebook.com/tr/", "facebook.com/tr?", "bat.bing.com/action",
    "clarity.ms/collect", "px.ads.linkedin.com/", "analytics.tiktok.com/api/", "ct.pinterest.com/",
    "analytics.twitter.com/", "t.co/i/adsct", "t.co/1/i/adsct", "tr.snapchat.com/", "alb.reddit.com/",
    "api.segment.io/v1/", "api-js.mixpanel.com/track", "api-js.mixpanel.com/engage", "api.amplitude.com/",
    "api2.amplitude.com/", "heapanalytics.com/h?", "in.hotjar.com/", "content.hotjar.io/", "rs.fullstory.com/rec/",
    "plausible.io/api/event", "queue.simpleanalyticscdn.com/", "cloudflareinsights.com/cdn-cgi/rum",
    "i.posthog.com/e/", "i.posthog.com/i/", "i.posthog.com/s/", "mc.yandex.ru/watch/", "mc.yandex.com/watch/",
    "hm.baidu.com/hm.gif", "sc.omtrdc.net/b/ss/", "2o7.net/b/ss/", "sb.scorecardresearch.com/b",
    "pixel.quantserve.com/", "ping.chartbeat.net/", "track.hubspot.com/", "bam.nr-data.net/", "matomo.cloud/matomo.php",
)  # fmt: skip

# Their scripts are in the HTML of many sites, and never bring a page's content.
_SITES = frozenset({
    "google-analytics.com", "googletagmanager.com", "googletagservices.com", "googlesyndication.com",
    "googleadservices.com", "doubleclick.net", "facebook.net", "clarity.ms", "licdn.com", "ads-twitter.com",
    "hotjar.com", "hotjar.io", "segment.com", "segment.io", "mixpanel.com", "mxpnl.com", "amplitude.com",
    "heapanalytics.com", "fullstory.com", "plausible.io", "usefathom.com", "simpleanalyticscdn.com",
    "cloudflareinsights.com", "omtrdc.net", "scorecardresearch.com", "quantserve.com", "chartbeat.com",
    "nr-data.net", "newrelic.com", "sentry.io", "sentry-cdn.com", "criteo.com", "criteo.net", "taboola.com",
    "outbrain.com", "amazon-adsystem.com", "adnxs.com", "hs-analytics.net", "hs-scripts.com",
})  # fmt: skip

_COLLECTOR = re.compile(
    r"https?://(?:[^/?#]*\.)?(?:{})".format("|".join(re.escape(c).replace("/", r"(?::\d+)?/", 1) for c in _COLLECTORS))
)

COLLECTOR_PATTERNS = tuple(sorted({f"*{collector.partition('/')[0]}*/*" for collector in _COLLECTORS}))
"""Wildcards that match at least every collector's URL."""


def is_collector(url: str) -> bool:
    return _COLLECTOR.match(url) is not None


def is_tracking_site(site: str) -> bool:
    return site in _SITES
