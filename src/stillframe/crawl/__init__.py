"""Build-time export: crawl an app, a server or a single-page build into static files."""

from stillframe.crawl.announce import HINT_HEADER, announce_pages, django_pages, flask_pages, starlette_pages
from stillframe.crawl.integrations.base import Context, Integration
from stillframe.crawl.integrations.redirects import Redirects, format_redirects_file
from stillframe.crawl.integrations.report import Report
from stillframe.crawl.integrations.sitemap import Sitemap, format_sitemap, indexable
from stillframe.crawl.links import extract_links
from stillframe.crawl.options import Options, Seed
from stillframe.crawl.records import EmittedFile, PagesFailed, RedirectRecord, RenderedPage, Result, SkippedPage
from stillframe.crawl.routes import normalize_link, normalize_path, normalize_route, output_filename, split_route
from stillframe.crawl.run import crawl, crawl_async
from stillframe.crawl.transports.base import Transport
from stillframe.errors import CrawlError
from stillframe.render.routes import Fetch, Reply

__all__ = [
    "HINT_HEADER", "Context", "CrawlError", "EmittedFile", "Fetch", "Integration", "Options", "PagesFailed",
    "RedirectRecord", "Redirects", "RenderedPage", "Reply", "Report", "Result", "Seed", "Sitemap", "SkippedPage",
    "Transport", "announce_pages", "crawl", "crawl_async", "django_pages", "extract_links", "flask_pages",
    "format_redirects_file", "format_sitemap", "indexable", "normalize_link", "normalize_path", "normalize_route",
    "output_filename", "split_route", "starlette_pages",
]  # fmt: skip
