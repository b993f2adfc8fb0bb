from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.support.service import eventually

GOOGLEBOT = {"User-Agent": "Mozilla/5.0 (compatible; Googlebot/2.1)"}
GPTBOT = {"User-Agent": "GPTBot/1.2"}


def about(url, path="/api/page", **query):
    return f"{path}?{urlencode({'key': f'{url} desktop', **query})}"


async def when(service, path, check):
    """The API's answer, once it passes the check."""

    async def passed():
        reply = await service.control("GET", path)
        return reply.json() if reply.status == 200 and check(reply.json()) else None

    return await eventually(passed)


def samples(text):
    """By name and label values, as in ("stillframe_requests_total", "hit", "search")."""
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


async def scrape(service):
    return samples((await service.control("GET", "/metrics")).text)
