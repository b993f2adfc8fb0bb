"""A page that a test can change, break and hold while a service caches it."""

import asyncio
import json

from aiohttp import web

from tests.support.service import eventually
from tests.support.site import PROSE, SHOW


class Article:
    """An app shell that never changes, and shows `text` from an API.

    `status` and `headers` are the document's, and `api_status` is the API's. Clear `flowing` to hold the API's reply.
    """

    def __init__(self, site, path="/article", *, text="first edition", shell=PROSE, headers=None):
        self.text, self.status, self.api_status, self.headers = text, 200, 200, headers or {}
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._site, self._path, self._shell = site, path, shell
        self._api = f"/api{path}"
        self.url = site.add(path, self._document)
        site.add(self._api, self._data)

    @property
    def renders(self):
        return len(self._site.hits(self._path))

    async def held(self, count=1):
        """Returns once that many renders have read the text."""
        await eventually(lambda: len(self._site.hits(self._api)) >= count)

    async def _document(self, request):
        script = f"{SHOW} fetch({json.dumps(self._api)}).then(reply => reply.ok ? reply.text().then(show) : 0)"
        html = f"<!doctype html><title>Article</title><body>{self._shell}<script>{script}</script>"
        return web.Response(text=html, status=self.status, content_type="text/html", headers=self.headers)

    async def _data(self, request):
        text = self.text
        await self.flowing.wait()
        return web.Response(text=text, status=self.api_status)
