"""Seeded logs of a shop's recommendations: requests, late clicks, profiles and a catalogue."""

import argparse
import datetime as dt
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIRST_DAY = dt.date(2026, 1, 1)
HOUR, DAY = 3_600_000, 86_400_000
START = (FIRST_DAY - dt.date(1970, 1, 1)).days * DAY
FILES, MOST_SLOTS = 4, 14
DEVICES = pa.array(["phone", "desktop", "tablet"])
PAGES = pa.array(["home", "search", "product", "basket"])
COUNTRIES = pa.array(["US", "DE", "JP", "BR", "IN", "FR"])
TIERS = pa.array(["free", "plus", "gold"])
CATEGORIES = pa.array(["books", "games", "garden", "music", "shoes"])


class Shop:
    """Knows what no log says: how well each item does today, and how keen each user is."""

    def __init__(self, folder: Path, requests: int, hot: float) -> None:
        self.folder, self.requests, self.hot = folder, requests, hot
        self.random = random = np.random.default_rng(0)
        self.users, self.items = max(requests // 4, 1), max(requests // 250, 1) * MOST_SLOTS
        self.keenness = random.normal(0, 0.5, self.users)
        self.appeal = random.normal(0, 0.8, self.items)
        self.category = random.integers(len(CATEGORIES), size=self.items)
        self.price = random.lognormal(3, 0.6, self.items).round(2)
        self.profiles = self.new_profiles()
        self.changed_at = np.full(self.users, START)

    def new_profiles(self) -> np.ndarray:
        """Each user's tier and favourite category."""
        return self.random.integers([len(TIERS), len(CATEGORIES)], size=(self.users, 2))

    def write(self, days: int) -> None:
        brands = np.char.add("brand-", self.random.integers(50, size=self.items).astype(str))
        catalog = {"item_id": np.arange(self.items), "category": CATEGORIES.take(self.category)}
        self.save("catalog.parquet", pa.table(catalog | {"brand": brands}))
        self.write_profiles(-1, np.arange(self.users), self.profiles, self.changed_at - HOUR)
        for day in range(days):
            # A tenth of the users change their profiles, each at some time of the day.
            changing = self.random.random(self.users) < 0.1
            self.changed_at = START + day * DAY + self.random.integers(DAY, size=self.users)
            self.earlier_profiles = self.profiles
            self.profiles = np.where(changing[:, None], self.new_profiles(), self.profiles)
            self.write_profiles(day, np.flatnonzero(changing), self.profiles, self.changed_at)
            self.appeal = 0.95 * self.appeal + self.random.normal(0, 0.25, self.items)
            for part in range(FILES):
                self.write_requests(day, part)

    def write_profiles(self, day: int, users: np.ndarray, all_: np.ndarray, at: np.ndarray) -> None:
        tier, likes = all_[users].T
        columns = {"user_id": users, "ts": times(at[users])}
        columns |= {"tier": TIERS.take(tier), "likes": CATEGORIES.take(likes)}
        self.save(f"profiles/{date(day)}/changes.parquet", pa.table(columns))

    def write_requests(self, day: int, part: int) -> None:
        random, count, span = self.random, self.requests // FILES, DAY // FILES
        at = START + day * DAY + part * span + np.sort(random.integers(span, size=count))
        user = random.integers(self.users, size=count) * (random.random(count) >= self.hot)
        is_changed = (self.changed_at[user] < at)[:, None]
        tier, likes = np.where(is_changed, self.profiles[user], self.earlier_profiles[user]).T
        requests = {
            "request_id": pa.array(random.integers(10**15, 10**16, count)).cast(pa.string()),
            "user_id": pa.array(user),
            "ts": times(at),
            "device": DEVICES.take(random.integers(len(DEVICES), size=count)),
            "page": PAGES.take(random.integers(len(PAGES), size=count)),
            "country": COUNTRIES.take(user % len(COUNTRIES)),
        }

        # From here on there is a value for each item shown, and `of` is its request.
        offsets = np.append(0, random.integers(6, MOST_SLOTS + 1, count).cumsum())
        of = np.arange(count).repeat(np.diff(offsets))
        slot = np.arange(len(of)) - offsets[of]
        # Low ids are shown most often, and no item twice in one request.
        rank = (random.random(len(of)) ** 2 * (self.items // MOST_SLOTS)).astype(int)
        item = rank * MOST_SLOTS + (slot + of) % MOST_SLOTS
        score = random.normal(0, 1, len(of)).round(4)
        odds = self.appeal[item] + self.keenness[user[of]] + 0.5 * score - 0.12 * slot
        odds += 1.2 * (self.category[item] == likes[of]) + 0.4 * tier[of] - 3.2
        chance = 1 / (1 + np.exp(-odds))
        items = {"id": item, "score": score, "price": self.price[item]}
        lists = pa.ListArray.from_arrays(offsets, pa.record_batch(items).to_struct_array())
        self.save(f"requests/{date(day)}/{part}.jsonl", pa.table(requests | {"items": lists}))

        # Most clicks come within minutes. Some come the next day, or too late to count.
        clicked = random.random(len(of)) < chance
        delay = random.lognormal(12.5, 2.2, len(of)).clip(max=DAY).astype(int)
        shown = pa.table(requests).take(of).append_column("item_id", pa.array(item))
        clicks = shown.select(["request_id", "item_id"]).append_column("ts", times(at[of] + delay))
        for click_day in (day, day + 1):
            on_day = clicks.filter(clicked & ((at[of] + delay - START) // DAY == click_day))
            self.save(f"clicks/{date(click_day)}/{day}-{part}.jsonl", on_day)

        truth = {"slot": slot, "score": score, "price": items["price"], "chance": chance}
        for name, values in (truth | {"clicked": clicked & (delay <= 6 * HOUR)}).items():
            shown = shown.append_column(name, pa.array(values))
        self.save(f"truth/{date(day)}/{part}.parquet", shown)

    def save(self, name: str, table: pa.Table) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pq.write_table(table, path)
        elif len(table):
            time = "strftime(ts AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%S.%gZ') AS ts"
            query = f"COPY (SELECT * REPLACE ({time}) FROM events) TO ? (FORMAT json)"
            duckdb.register("events", table).execute(query, [str(path)])


def date(day: int) -> dt.date:
    return FIRST_DAY + dt.timedelta(day)


def times(milliseconds: np.ndarray) -> pa.Array:
    return pa.array(milliseconds, pa.timestamp("ms", "UTC"))


def write_logs(folder: Path, days: int = 8, requests: int = 8000, hot: float = 0) -> None:
    """`requests` a day, of about ten items each. One user makes the share `hot` of them."""
    Shop(folder, requests, hot).write(days)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_logs(parser.parse_args().folder)
