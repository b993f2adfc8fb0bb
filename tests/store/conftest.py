import contextlib
import secrets

import pytest

from stillframe.config import Config, merge_config
from stillframe.store import open_store
from tests.store.making import Clock
from tests.support.redis import RedisCluster, RedisServer


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "redis_server", "redis_cluster"])
def place(request, tmp_path):
    """The settings that name a new, empty store of each kind."""
    if request.param == "sqlite":
        return {"data_dir": str(tmp_path)}
    return {"redis_url": request.getfixturevalue(request.param).url, "redis_prefix": secrets.token_hex(6)}


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def opener(clock):
    """`await opener(**settings)` opens a store whose time and upkeep the test drives."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_one(*, upkeep=False, clock=clock, **settings):
            config = merge_config(Config(), {"store": {"host_rate": 0, "timeout_ms": 20_000, **settings}})
            return await stack.enter_async_context(open_store(config, clock=clock, upkeep=upkeep))

        yield open_one


@pytest.fixture
def instance(opener, place):
    """`await instance(**settings)` opens one more instance on the same store."""
    return lambda **settings: opener(**place, **settings)


@pytest.fixture
async def store(instance):
    return await instance()
