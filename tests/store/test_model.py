"""Seeded runs of random operations from two instances, against a plain model of what must hold."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillframe.store import Order, Outcome, Priority, Scope, url_of
from stillframe.store.host_rules import Gate
from stillframe.store.page_rules import MAX_FENCES, Mark, with_fence
from tests.store.making import DAY, body, failure, key, page

KEYS = [key(path, host, variant) for path in "ab" for host in ("x.test", "y.test") for variant in ("m", "d")]
LEASE_S = 10
MAX_ATTEMPTS = 3


class Model:
    def __init__(self, stores, clock, seed):
        self.stores, self.clock, self.random = stores, clock, random.Random(seed)
        self.leases = []
        """Every lease ever given, lost ones too."""
        self.holder = {}
        self.owed = {}
        """For each accepted job, the time after which its render must have begun."""
        self.pages = {}
        self.purged_at = dict.fromkeys(KEYS, 0)

    async def step(self):
        steps = [self.enqueue, self.claim, self.complete] * 3
        steps += [self.acquire, self.fail, self.renew, self.release, self.purge, self.wait]
        await self.random.choice(steps)(self.random.choice(self.stores))

    def order(self, store):
        order = Order(
            key=self.random.choice(KEYS), priority=self.random.choice(list(Priority)), force=self.random.random() < 0.3
        )
        self.owed[order.key] = store.now() if order.force else self.owed.get(order.key, 0)
        return order

    def leased(self, job):
        held = self.holder.get(job.key)
        assert held is None or held.lease_until <= job.started_at + 0.001, "two workers hold one key"
        assert job.id not in {lease.id for lease in self.leases}
        self.holder[job.key] = job
        self.leases.append(job)

    def some_lease(self):
        job = self.random.choice(self.leases[-6:])
        return job, job.key in self.holder and self.holder[job.key].id == job.id

    async def enqueue(self, store):
        await store.jobs.enqueue(self.order(store))

    async def acquire(self, store):
        order = self.order(store)
        if job := await store.jobs.acquire(order, "client", LEASE_S):
            self.leased(job)
        else:
            assert self.holder[order.key].lease_until > store.now() - 0.01

    async def claim(self, store, limit=None):
        limit = limit or self.random.randint(1, 3)
        jobs = await store.jobs.claim("worker", limit, LEASE_S)
        assert [job.priority for job in jobs] == sorted(job.priority for job in jobs)
        for job in jobs:
            self.leased(job)
        for job in await store.jobs.gave_up():
            if held := self.holder.pop(job.key, None):
                assert held.lease_until <= store.now() and held.attempts >= MAX_ATTEMPTS
        return jobs

    async def complete(self, store, lease=None):
        job, held = lease or self.some_lease()
        outcome = await store.jobs.complete(job, page(store, job.key, b"%d" % job.id, keep_s=99 * DAY))
        if job.started_at < max(self.purged_at[job.key], store.now() - 3_600):
            assert outcome is Outcome.PURGED
        elif job.key in self.pages and self.pages[job.key].started_at > job.started_at:
            assert outcome is Outcome.OUTDATED
        else:
            assert outcome is Outcome.STORED
            self.pages[job.key] = job
        if held:
            del self.holder[job.key]
            if outcome is not Outcome.PURGED and job.started_at > self.owed[job.key]:
                del self.owed[job.key]

    async def fail(self, store):
        job, held = self.some_lease()
        assert await store.jobs.fail(job, failure(store)) == held
        if held:
            del self.holder[job.key]

    async def renew(self, store):
        job, held = self.some_lease()
        renewed = await store.jobs.renew([job], LEASE_S)
        assert len(renewed) == held
        self.holder.update((job.key, job) for job in renewed)

    async def release(self, store):
        job, held = self.some_lease()
        await store.jobs.release(job)
        if held:
            del self.holder[job.key]

    async def purge(self, store):
        scope = self.random.choice([Scope.all(), Scope.origin("https://x.test"), Scope.url(url_of(KEYS[0]))])
        await store.pages.purge(scope)
        for name in KEYS:
            if name.startswith(scope.prefix):
                self.purged_at[name] = store.now()
                self.pages.pop(name, None)

    async def wait(self, store):
        self.clock.advance(self.random.choice([1, 11, 70]))
        await store.tidy()

    async def check(self, store):
        jobs = {name: job for name in KEYS if (job := await store.jobs.get(name))}
        assert jobs.keys() == self.owed.keys(), "a job was lost, or outlived its render"
        assert {job.id for job in await store.jobs.running()} == {job.id for job in self.holder.values()}
        counts = await store.jobs.counts()
        assert counts.running == len(self.holder)
        assert counts.gave_up == len(await store.jobs.gave_up())
        assert sum(counts.due.values()) + counts.later + counts.running + counts.gave_up == len(jobs)
        assert (await store.pages.counts()).pages == len(self.pages)
        for name in KEYS:
            assert await body(store, name, asked=False) == (b"%d" % self.pages[name].id if name in self.pages else None)


@pytest.mark.parametrize("seed", range(3))
async def test_every_accepted_job_ends_rendered_or_visibly_failed(instance, clock, seed):
    first, _ = stores = [await instance(max_attempts=MAX_ATTEMPTS) for _ in range(2)]
    model = Model(stores, clock, seed)
    await model.acquire(first)
    for number in range(300):
        await model.step()
        if number % 10 == 0:
            await model.check(first)

    clock.advance(DAY)
    while jobs := await model.claim(first, 10):
        for job in jobs:
            await model.complete(first, (job, True))
    await model.check(first)
    assert model.owed.keys() == {job.key for job in await first.jobs.gave_up()}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from([0.5, 1, 8]), st.lists(st.tuples(st.integers(0, 12), st.integers(1, 9)), max_size=60))
def test_a_gate_never_passes_more_than_its_rate(rate, asks):
    gate, now, starts = Gate(), 0, Counter()
    for sixteenths, wanted in asks:
        now += sixteenths / 16
        if count := min(wanted, gate.room(rate, now)):
            gate = gate.started(count, rate, now)
            starts[now] += count
        else:
            assert gate.room(rate, gate.opens_at(rate, now))
        assert sum(count for at, count in starts.items() if at > now - 2) <= 2 * rate
        assert sum(count for at, count in starts.items() if at > now - 1) <= max(rate, 1)


def test_fences_stay_bounded_and_forget_no_purge():
    chance, fences, marks = random.Random(1), [], []
    for time in range(600):
        marks.append(Mark(f"https://{chance.randrange(3)}.test/{chance.randrange(999)}/", time, chance.random() < 0.7))
        fences = with_fence(fences, marks[-1], time)
        assert len(fences) <= MAX_FENCES
    for mark in marks:
        assert any(
            mark.prefix.startswith(f.prefix) and f.before >= mark.before and f.purges >= mark.purges for f in fences
        )
