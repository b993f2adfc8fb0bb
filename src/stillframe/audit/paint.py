"""Paint parity: marks that both sides have, but only one draws.

The two sides are reduced in opposite directions. A mark is lost only if it painted in every sample of every visit,
and in no sample of any snapshot. Taking the largest of both would turn each image that was still loading into a loss.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stillframe.audit.evidence import Evidence, Fault
from stillframe.audit.results import PaintChange, Parity
from stillframe.audit.survey import Key, Mark, Survey

_PAINT_KINDS: dict[str, Literal["geo", "img", "bg", "txt"]] = {
    "shape": "geo", "image": "img", "background": "bg", "text": "txt",
}  # fmt: skip
_MOST_LISTED = 200
_UNEVEN_SLIDES = 3


class _Pair(NamedTuple):
    key: Key
    live: Mark
    served: Mark
    live_least: float
    live_most: float
    served_least: float
    served_most: float


def parity(evidence: Evidence, min_area: float) -> tuple[Parity, list[Fault]]:
    pairs = list(_pairs(evidence))
    lost = [pair for pair in pairs if pair.live_least >= min_area and not pair.served_most]
    gained = [pair for pair in pairs if pair.served_least >= min_area and not pair.live_most]
    # A carousel caught on another slide loses and gains about as much, side by side. A real loss is one-sided.
    losses = Counter(_stage(pair.key, pair.served) for pair in lost)
    gains = Counter(_stage(pair.key, pair.live) for pair in pairs if pair.served_most and not pair.live.area)
    swaps = {stage for stage, count in losses.items() if count <= _UNEVEN_SLIDES * gains[stage]}
    lost = [pair for pair in lost if _stage(pair.key, pair.served) not in swaps]
    gained = [pair for pair in gained if _stage(pair.key, pair.live) not in swaps]
    live, served = (
        {each for each in side[0].values if each[0] in _PAINT_KINDS} for side in (evidence.visits, evidence.served)
    )
    report = Parity(
        shared=len(live & served),
        live_only=len(live - served),
        served_only=len(served - live),
        swapped=sum(losses[stage] for stage in swaps),
        lost_by_kind=dict(Counter(_PAINT_KINDS[pair.key.kind] for pair in lost)),
        gained_by_kind=dict(Counter(_PAINT_KINDS[pair.key.kind] for pair in gained)),
        lost=[_change(pair.key, pair.live_least, 0) for pair in lost[:_MOST_LISTED]],
        gained=[_change(pair.key, 0, pair.served_least) for pair in gained[:_MOST_LISTED]],
    )
    return report, [Fault("hidden-text" if pair.key.kind == "text" else "lost-paint", pair.key) for pair in lost]


def _pairs(evidence: Evidence) -> Iterator[_Pair]:
    visits = evidence.visits
    largest = [_largest(served) for served in evidence.served]
    for key, mark in visits[0].marks.items():
        if key.kind not in _PAINT_KINDS:
            continue
        if not all(key in visit.marks and not visit.marks[key].state and key not in visit.fleeting for visit in visits):
            continue
        twins = []
        for served, elsewhere in zip(evidence.served, largest, strict=True):
            # Another tool's snapshot may nest things differently.
            moved = None if key.slot in evidence.unsteady else elsewhere.get((key.kind, key.value))
            if twin := key if key in served.marks else moved:
                twins.append((served.marks[twin], served.least[twin], served.most[twin]))
        if twins and not any(twin.state in ("animated", "broken", "pending") for twin, _, _ in twins):
            yield _Pair(
                key,
                mark,
                twins[0][0],
                min(visit.least[key] for visit in visits),
                max(visit.most[key] for visit in visits),
                min(least for _, least, _ in twins),
                max(most for _, _, most in twins),
            )


def _largest(survey: Survey) -> dict[tuple[str, str], Key]:
    return {(key.kind, key.value): key for key in sorted(survey.marks, key=survey.most.__getitem__)}


def _stage(key: Key, hidden: Mark) -> str:
    """The place that holds the hidden element and its siblings."""
    return hidden.hider.rpartition("/")[0] if hidden.hider else key.place


def _change(key: Key, live: float, served: float) -> PaintChange:
    return PaintChange(_PAINT_KINDS[key.kind], key.value, live, served)
