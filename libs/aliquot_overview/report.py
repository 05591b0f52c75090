"""Adds up usage periods by a grouping, counts each once, and finds what is missing. Built for millions."""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from aliquot_model.totals import OpenTotals, Position

_MOST_NAMED = 10
_ROWS_AT_A_TIME = 4096
_START, _END = attrgetter("start"), attrgetter("end")
_AMOUNTS = attrgetter(
    "card_seconds", "granted_mib_seconds", "used_mib_seconds", "gpu_seconds", "unmeasured_seconds"
)


class _Pod(msgspec.Struct, gc=False):
    namespace: str
    name: str


class _Period(msgspec.Struct, kw_only=True, gc=False):
    """The fields that a report needs, with no checks that would slow it."""

    version: int = 1
    pod: _Pod
    node: str
    model: str
    queue: str
    start: datetime
    end: datetime
    card_seconds: float = 0
    granted_mib_seconds: float = 0
    used_mib_seconds: float = 0
    gpu_seconds: float = 0
    unmeasured_seconds: float = 0
    position: Position | None = None


_Shape = TypeVar("_Shape", bound=_Period)


class _Event(msgspec.Struct, Generic[_Shape], gc=False):
    data: _Shape


class Row(msgspec.Struct, frozen=True, gc=False):
    key: str
    card_hours: float
    granted_gib_hours: float
    used_gib_hours: float
    wasted_gib_hours: float  # granted and not used
    gpu_hours: float


_KEYS: dict[str, Callable[[_Period], str]] = {
    "namespace": attrgetter("pod.namespace"),
    "queue": attrgetter("queue"),
    "pod": lambda period: f"{period.pod.namespace}/{period.pod.name}",
    "model": attrgetter("model"),
    "day": lambda period: period.start.date().isoformat(),
    "label": attrgetter("labels.value"),
}
GROUPINGS = tuple(_KEYS)


class _Hole(NamedTuple):
    first: int
    last: int
    until: datetime | None  # when the last of them was closed


@dataclass(slots=True)
class _Series:
    node: str
    highest: int = 0
    holes: list[_Hole] = field(default_factory=list)
    answered_before: float = math.inf  # its node has sent what was open, and that covers later numbers
    still_open: int = 0
    last_end: datetime | None = None

    def is_new(self, position: Position) -> bool:
        number = position.number
        if number >= self.answered_before:
            return False
        if number > self.highest:
            if number > self.highest + 1:
                self.reach(position)
            self.highest, self.still_open = number, position.still_open
            return True
        for at, hole in enumerate(self.holes):
            if hole.first <= number <= hole.last:
                parts = _Hole(hole.first, number - 1, position.previous_at), hole._replace(first=number + 1)
                self.holes[at : at + 1] = [part for part in parts if part.first <= part.last]
                return True
        return False

    def reach(self, position: Position) -> None:
        if position.number > self.highest + 1:
            self.holes.append(_Hole(self.highest + 1, position.number - 1, position.previous_at))
        self.still_open = position.still_open


class Report:
    """Give it the nodes' open periods first, and then the stream's. A period that an end of the window cuts
    counts in proportion.
    """

    def __init__(
        self,
        by: str,
        *,
        label: str = "",
        namespace: str | None,
        since: datetime | None,
        until: datetime | None = None,
    ) -> None:
        self._key, self._namespace = _KEYS[by], namespace
        shape = _with_label(label) if by == "label" else _Period
        self._since = since or datetime.min.replace(tzinfo=UTC)
        self._until = until or datetime.max.replace(tzinfo=UTC)
        self._by_time = by == "day"
        self._places: dict[str, int] = {}
        self._sums = array("d")  # four for each place
        self._series: dict[str, _Series] = {}
        self._answers: list[OpenTotals] = []
        self._decoder = msgspec.json.Decoder(_Event[shape])  # type: ignore[valid-type]
        self._open_decoder = msgspec.json.Decoder(list[shape])  # type: ignore[valid-type]
        self._unmeasured_seconds, self._unreadable = 0.0, 0
        self.earliest: datetime | None = None

    def add_open(self, totals: OpenTotals) -> None:
        self._answers.append(totals)
        self._series[totals.next.series] = _Series(totals.node, answered_before=totals.next.number)
        self._add(self._open_decoder.decode(msgspec.json.encode(totals.periods)))

    def add_stored(self, payloads: list[bytes]) -> None:
        try:
            events = self._decoder.decode_lines(b"\n".join(payloads))
        except (msgspec.DecodeError, UnicodeError):
            if len(payloads) == 1:
                self._unreadable += 1
            else:
                for payload in payloads:
                    self.add_stored([payload])
            return
        self._add(self._new(events))

    def rows(self) -> Iterator[Row]:
        """The largest first; days in order."""
        keys, sums = list(self._places), np.frombuffer(self._sums).reshape(-1, 4)
        self._places.clear()  # its room is needed for the sorting
        order = np.argsort(np.array(keys) if self._by_time else -sums[:, 0], kind="stable")
        for start in range(0, len(order), _ROWS_AT_A_TIME):
            places = order[start : start + _ROWS_AT_A_TIME]
            cards, granted, used, busy = (sums[places] / (3600, 1024 * 3600, 1024 * 3600, 3600)).T
            columns = (each.tolist() for each in (cards, granted, used, np.maximum(granted - used, 0), busy))
            yield from map(Row, map(keys.__getitem__, places.tolist()), *columns)

    def gaps(self) -> list[str]:
        """What the totals may lack, in sentences. Call it once, when all has been added."""
        for totals in self._answers:
            self._series[totals.next.series].reach(totals.next)
        found = []
        for series in self._series.values():
            holes = [hole for hole in series.holes if hole.until and hole.until >= self._since]
            if holes:
                count, until = (
                    sum(hole.last - hole.first + 1 for hole in holes),
                    max(str(_minute(hole.until)) for hole in holes),
                )
                found.append(
                    f"Up to {count:,} periods that {series.node} closed by {until} are not in the stream."
                )
            if series.answered_before == math.inf and series.still_open:
                found.append(
                    f"{series.node} last reported at {_minute(series.last_end)}, with {series.still_open:,} "
                    "containers running. Their later use is missing."
                )
        if len(found) > _MOST_NAMED:
            found[_MOST_NAMED:] = [f"There are {len(found) - _MOST_NAMED:,} more such gaps."]
        if self._unreadable:
            found.append(f"{self._unreadable:,} stored periods cannot be read by this release.")
        if seconds := round(self._unmeasured_seconds):
            found.append(
                f"For {seconds:,} container-seconds a node could not watch its containers. Their use is "
                "carried forward from the last reading, and a pod deleted meanwhile counts until then."
            )
        return found

    def _new(self, events: list[_Event[_Period]]) -> list[_Period]:
        new = []
        for event in events:
            period = event.data
            if (position := period.position) is None or period.version != 1:
                self._unreadable += 1
                continue
            series = self._series.get(position.series) or self._series.setdefault(
                position.series, _Series(period.node)
            )
            if series.is_new(position):
                series.last_end = period.end
                new.append(period)
        return new

    def _add(self, periods: list[_Period]) -> None:
        if not periods:
            return
        since, until, first = self._since, self._until, min(map(_START, periods))
        self.earliest = min(first, self.earliest or first)
        is_cut = first < since or max(map(_END, periods)) > until
        if self._namespace:
            periods = [each for each in periods if each.pod.namespace == self._namespace]
        if is_cut:
            periods = [each for each in periods if each.end > since and each.start < until]
        amounts = np.fromiter(chain.from_iterable(map(_AMOUNTS, periods)), float).reshape(-1, 5)
        for at, each in enumerate(periods) if is_cut else ():
            if each.start < since or each.end > until:
                amounts[at] *= (min(each.end, until) - max(each.start, since)) / (each.end - each.start)
        known = self._places
        # A new key takes the next place.
        places = np.fromiter(map(known.setdefault, map(self._key, periods), map(len, repeat(known))), int)
        self._sums.frombytes(bytes(8 * (4 * len(known) - len(self._sums))))
        np.add.at(np.frombuffer(self._sums), (4 * places[:, None] + range(4)).ravel(), amounts[:, :4].ravel())
        self._unmeasured_seconds += float(amounts[:, 4].sum())


def _with_label(label: str) -> type:
    """A period with that one label, since decoding the others would take longer than the sums."""
    labels = msgspec.defstruct(
        "Labels", [("value", str, msgspec.field(default="", name=label))], frozen=True, gc=False
    )
    return msgspec.defstruct(
        "Period", [("labels", labels, labels())], bases=(_Period,), kw_only=True, gc=False
    )


def _minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC" if moment else "an unknown time"
