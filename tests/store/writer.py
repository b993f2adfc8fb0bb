"""A process that stores pages for ever, and prints each one that was acknowledged.

With a second argument it may not grow a file beyond that size until it gets SIGUSR1, like on a full disk.
"""

import asyncio
import hashlib
import itertools
import json
import resource
import signal
import sys

from stillframe.config import Config, merge_config
from stillframe.errors import StoreError
from stillframe.store import open_store
from tests.store.making import key, page


def content(number):
    return hashlib.sha256(b"%d" % number).digest() * 2_000


async def main(settings, file_limit=None):
    async with open_store(merge_config(Config(), {"store": json.loads(settings)})) as store:
        if file_limit:
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            signal.signal(signal.SIGUSR1, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, usual))
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(file_limit), usual[1]))
        for number in itertools.count():
            try:
                await store.pages.put(page(store, key(number % 20), content(number), text_length=number))
                print(number, flush=True)
            except StoreError as error:
                readable = (await store.pages.get(key(0))).page is not None
                print(f"readable={readable} {error}", flush=True)
                await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
