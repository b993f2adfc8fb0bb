"""Pages and jobs behind one interface, on SQLite or Redis."""

from stillframe.store.base import Store, open_store
from stillframe.store.records import (
    Failure,
    Filter,
    Found,
    Job,
    JobCounts,
    Listed,
    Listing,
    Order,
    Outcome,
    Page,
    PageCounts,
    Priority,
    Scope,
    Sitemap,
    Usage,
    page_key,
    url_of,
)

__all__ = [
    "Failure", "Filter", "Found", "Job", "JobCounts", "Listed", "Listing", "Order", "Outcome", "Page", "PageCounts",
    "Priority", "Scope", "Sitemap", "Store", "Usage", "open_store", "page_key", "url_of",
]  # fmt: skip
