"""`history` and `aggregates`: features that are made of the earlier events of a row's key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import empty, is_present, number_array, numbers_of
from shardmill.kernels.jit import Flags, Ints, OutInts, kernel
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import History, LookBack
from shardmill.sources.faults import Faults
from shardmill.steps.aggregate import AggregateWindow
from shardmill.steps.derived import DerivedStep
from shardmill.steps.events import chosen_rows, event_values, names_in_where
from shardmill.steps.known_at import KnownAt
from shardmill.steps.step import (
    BYTES_PER_VALUE,
    FEATURE,
    Columns,
    KeyStarts,
    Rows,
    Step,
    hashed_key,
    in_slices,
    with_columns,
)
from shardmill.steps.window import Lookback, Window

type _Window = Callable[[pa.RecordBatch, Flags, Flags], pa.Array]

_DAY_MS = 86_400_000
_MOST_VALUES = 1 << 20


class LookBackStep(Step):
    """Makes all the histories and aggregates that share a key and an order.

    Those that agree in their events' values, or in when these become known, share that column.
    """

    def __init__(self, pipeline: Pipeline, models: dict[str, LookBack]) -> None:
        first = next(iter(models))
        super().__init__(pipeline, models[first])
        self._models, self._time = models, self.order[0]
        self.key = [f"key {half} of {first}" for half in range(2)]
        if not any(isinstance(model, History) for model in models.values()):
            self.order = [self._time]  # No aggregate depends on the order of ties.
        self._known = {n: known for n in models if (known := KnownAt.of(pipeline, n))}
        self._known_columns = _shared_columns("known", self._known)
        values = {name: what for name in models if (what := _what_values(models[name]))}
        self._value_columns = _shared_columns("events", values)
        for name, model in models.items():
            self.columns += filter(None, [model.of, *names_in_where(pipeline, name)])
        self.columns += (column for known in self._known.values() for column in known.columns)

        self._far = [name for name, model in models.items() if pipeline.days_of(model)]
        """Those that look at earlier days."""
        self.days = max(map(pipeline.days_of, models.values()))
        carried = (
            each.get(n) for each in (self._value_columns, self._known_columns) for n in self._far
        )
        self.event_columns = [*self.key, self._time, *dict.fromkeys(filter(None, carried))]
        self._values_per_row = sum(getattr(model, "last", 1) for model in models.values())
        self.added_bytes = BYTES_PER_VALUE * self._values_per_row

    @classmethod
    def of(cls, pipeline: Pipeline, model: dict[str, LookBack]) -> list[Step]:
        groups: dict[object, dict[str, LookBack]] = defaultdict(dict)
        for name, each in model.items():
            groups[frozenset(each.by), each.order][name] = each
        steps: list[Step] = [cls(pipeline, models) for models in groups.values()]
        return steps + DerivedStep.of(pipeline, steps[-1])

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        times = columns[self.model.order]
        halves = hashed_key([columns[name] for name in self.model.by])
        if times.null_count:  # Such a row has no events and is none, as one without a key.
            present = is_present(times) & is_present(halves[0])
            halves = number_array(numbers_of(halves[0]), present), halves[1]
        extra = dict(zip([*self.key, self._time], [*halves, times], strict=True))
        chosen: dict[str | None, Flags] = {}
        for name, column in self._value_columns.items():
            if (where := self._models[name].where) not in chosen:
                chosen[where] = chosen_rows(self.pipeline, name, columns, faults)
            if column not in extra:
                extra[column] = event_values(self.pipeline, name, chosen[where], columns, faults)
        for name, column in self._known_columns.items():
            if column not in extra:
                extra[column] = self._known[name].times(columns)
        return extra

    def apply(self, batches: Rows, earlier: Iterable[pa.RecordBatch] = ()) -> Rows:
        """`earlier` are the rows of earlier days that have a key, in the same order."""
        windows = {name: self._window(name) for name in self._models}
        others = _EarlierRows(iter(earlier), [*self.key, self._time], self._known_columns.values())
        own_starts, all_starts = KeyStarts(self.key), KeyStarts(self.key)
        used = list({*self.key, *self._value_columns.values(), *self._known_columns.values()})
        size = max(1, _MOST_VALUES // self._values_per_row)
        for batch in in_slices(batches, size):
            parts: dict[str, list[pa.Array]] = {name: [] for name in windows}
            if near := [name for name in windows if name not in self._far]:
                starts, wanted = own_starts(batch), np.ones(len(batch), bool)
                parts |= {name: [windows[name](batch, starts, wanted)] for name in near}
            for rows, wanted in others.among(batch.select(self.event_columns)) if self._far else ():
                starts = all_starts(rows)
                for name in self._far:
                    parts[name].append(windows[name](rows, starts, wanted))
            yield with_columns(
                batch.drop_columns(used),
                {FEATURE + n: pa.concat_arrays(p) for n, p in parts.items()},
            )

    def _window(self, name: str) -> _Window:
        model, values, known = (
            self._models[name],
            self._value_columns.get(name),
            self._known_columns.get(name),
        )
        if not isinstance(model, History):
            feature = model.feature(self.pipeline.column(model.of) if model.of else None)
            return AggregateWindow(model, feature, self._time, values, known)
        assert values
        return Window(self._time, Lookback(values, model.last, model.days * _DAY_MS or None, known))


def _what_values(model: LookBack) -> Hashable:
    """Equal for those whose events have the same values. None if every row is one, and no more."""
    if isinstance(model, History):
        return model.replace(last=1)
    return (model.of, model.where, model.needs_values) if model.of or model.where else None


def _shared_columns(kind: str, contents: Mapping[str, Hashable]) -> dict[str, str]:
    """A column for each content, which is named for the first feature that needs it."""
    firsts: dict[Hashable, str] = {}
    return {name: f"{kind} {firsts.setdefault(what, name)}" for name, what in contents.items()}


class _EarlierRows:
    """Puts the rows of earlier days between the day's own, as far as those need them."""

    def __init__(
        self, batches: Iterator[pa.RecordBatch], by: Sequence[str], known: Iterable[str]
    ) -> None:
        """`known` are the columns that say when an event becomes known."""
        self._batches, self._by, self._known = filter(len, batches), by, set(known)
        self._next = next(self._batches, None)

    def among(self, own: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, Flags]]:
        """Batches in order, and which of their rows are from `own`."""
        while self._next is not None and (keyed := len(own) - own[self._by[0]].null_count):
            earlier = self._next
            picks, nexts = (empty(keyed + len(earlier)) for _ in range(2))
            taken, passed, count = _merge(
                *self._keys(own[:keyed]), *self._keys(earlier), picks, nexts
            )
            if count:
                picks, is_own = picks[:count], picks[:count] >= 0
                both = [earlier[:passed].select(own.schema.names), own[:taken]]
                rows = pa.concat_batches(both).take(np.where(is_own, picks + passed, ~picks))
                yield self._known_at_once(rows, nexts[:count]), is_own
            own = own[taken:]
            self._next = earlier[passed:] if passed < len(earlier) else next(self._batches, None)
        if len(own):
            yield own, np.ones(len(own), bool)

    def _keys(self, rows: pa.RecordBatch) -> tuple[Ints, Ints, Ints]:
        highs, lows, times = (numbers_of(rows[name]) for name in self._by)
        return highs, lows, times

    def _known_at_once(self, rows: pa.RecordBatch, nexts: Ints) -> pa.RecordBatch:
        """An event need not wait, if it is known by the time of the next own row."""
        times, columns = numbers_of(rows[self._by[-1]]), {}
        for name in self._known.intersection(rows.schema.names):
            known = numbers_of(rows[name])
            columns[name] = number_array(
                np.where(known < nexts, times, known), is_present(rows[name])
            )
        return with_columns(rows, columns)


@kernel
def _merge(
    highs: Ints,
    lows: Ints,
    times: Ints,
    earlier_highs: Ints,
    earlier_lows: Ints,
    earlier_times: Ints,
    picks: OutInts,
    nexts: OutInts,
) -> tuple[int, int, int]:
    """Until one side ends. An earlier row is picked as `~row`, if an own row of its key follows.

    `nexts` gets that own row's time. Returns the counts of own, earlier and picked rows.
    """
    own = earlier = count = 0
    while own < len(times) and earlier < len(earlier_times):
        other = earlier_highs[earlier], earlier_lows[earlier], earlier_times[earlier]
        nexts[count] = times[own]
        if other <= (highs[own], lows[own], times[own]):
            picks[count] = ~earlier
            count += other[0] == highs[own] and other[1] == lows[own]
            earlier += 1
        else:
            picks[count] = own
            own, count = own + 1, count + 1
    return own, earlier, count
