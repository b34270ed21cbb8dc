"""The features of examples/late_clicks in tuned PySpark. Times are epoch milliseconds."""

import datetime as dt
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

HOUR, DAY = 3_600_000, 86_400_000
LABEL_WINDOW, PROFILE_DAYS, HISTORY_LENGTH = 6 * HOUR, 30, 20
REQUESTS = (
    "request_id string, user_id bigint, ts timestamp, device string, page string, country string, "
    "items array<struct<id: bigint, score: float, price: float>>"
)
CLICKS = "request_id string, item_id bigint, ts timestamp"
PROFILES = "user_id bigint, ts timestamp, tier string, likes string"


class Logs:
    def __init__(self, spark: SparkSession, folder: Path) -> None:
        self.spark, self.folder = spark, folder

    def dates(self, kind: str, first: dt.date, last: dt.date) -> list[dt.date]:
        found = (dt.date.fromisoformat(path.name) for path in (self.folder / kind).iterdir())
        return sorted(date for date in found if first <= date <= last)

    def read(self, kind: str, schema: str, first: dt.date, last: dt.date) -> DataFrame:
        paths = [f"{self.folder}/{kind}/{date}" for date in self.dates(kind, first, last)]
        reader = self.spark.read.schema(schema).format("parquet" if kind == "profiles" else "json")
        return reader.load(paths).withColumn("ts", F.unix_millis("ts"))

    def requests(self, first: dt.date, last: dt.date) -> DataFrame:
        return self.read("requests", REQUESTS, first, last)

    def with_clicks(self, shown: DataFrame, first: dt.date, last: dt.date) -> DataFrame:
        """Cheaper than the right job: it trusts that no click comes before its request."""
        clicks = self.read("clicks", CLICKS, first, last + dt.timedelta(1))
        firsts = clicks.groupBy("request_id", "item_id").agg(F.min("ts").alias("at"))
        joined = shown.join(F.broadcast(firsts), ["request_id", "item_id"], "left")
        clicked = F.when(F.col("at") <= F.col("ts") + LABEL_WINDOW, 1).otherwise(0)
        return joined.withColumn("clicked", clicked).drop("at")

    def with_profiles(self, rows: DataFrame, day: dt.date) -> DataFrame:
        """Each version of a profile holds for a span of time, so no row is multiplied."""
        profiles = self.read("profiles", PROFILES, day - dt.timedelta(PROFILE_DAYS), day)
        replaced = F.lead("ts").over(Window.partitionBy("user_id").orderBy("ts"))
        until = F.least(replaced, F.col("ts") + PROFILE_DAYS * DAY).alias("until")
        spans = profiles.select(
            F.col("user_id").alias("whose"), F.col("ts").alias("since"), until, "tier", "likes"
        )
        holds = F.expr("user_id = whose AND since < ts AND ts <= until")
        return rows.join(F.broadcast(spans), holds, "left").drop("whose", "since", "until")

    def with_catalog(self, shown: DataFrame) -> DataFrame:
        catalog = self.spark.read.parquet(f"{self.folder}/catalog.parquet")
        return shown.join(F.broadcast(catalog), "item_id", "left")

    def keep_events(self, first: dt.date, last: dt.date, kept: Path) -> None:
        """The few columns that later days look back at, so that each day is labelled once."""
        shown = self.with_clicks(exploded(self.requests(first, last)), first, last)
        events = shown.select("user_id", "item_id", "ts", "slot", "clicked")
        events.write.mode("append").parquet(str(kept))

    def ranking(self, day: dt.date, days: int, kept: Path) -> DataFrame:
        """All the example's features, given the events of the earlier days."""
        shown = exploded(self.with_profiles(self.requests(day, day), day))
        rows = self.with_catalog(self.with_clicks(shown, day, day))
        is_liked = (F.col("likes") == F.col("category")).cast("int")
        rows = rows.withColumn("is_liked", is_liked).drop("likes", "category")

        start, window = (day - dt.date(1970, 1, 1)).days * DAY, days * DAY
        events = self.spark.read.parquet(str(kept))
        # What lies in the window of every row of the day is summed before it is shuffled.
        in_all = F.col("ts").between(start + DAY - window, start - LABEL_WINDOW - 1)
        sums = [F.max("ts").alias("ts"), F.count("*").alias("n"), F.sum("clicked").alias("clicked")]
        of_items = events.where(in_all).groupBy("item_id").agg(*sums)
        edges = events.where(~in_all).select("item_id", "ts", F.lit(1).alias("n"), "clicked")
        rows = with_item_counts(_beside(rows, of_items.union(edges)), window, LABEL_WINDOW)

        unclicked = events.where("clicked = 0").withColumn("edge", F.when(~in_all, F.col("ts")))
        of_users = unclicked.groupBy("user_id", "edge").agg(*sums).drop("edge")
        clicks = events.where("clicked = 1").withColumn("n", F.lit(1))
        rows = _beside(_own(rows), clicks.unionByName(of_users, allowMissingColumns=True))
        return _own(with_user_figures(with_history(rows), window, LABEL_WINDOW))


def exploded(requests: DataFrame) -> DataFrame:
    rows = requests.select("*", F.posexplode("items").alias("slot", "item"))
    item = {"item_id": "item.id", "score": "item.score", "price": "item.price"}
    return rows.withColumns({k: F.col(path) for k, path in item.items()}).drop("items", "item")


def aggregated(rows: DataFrame, window: int) -> DataFrame:
    counted = with_item_counts(rows.withColumn("n", F.lit(1)), window, 0)
    return with_user_figures(counted, window, 0).drop("n")


def with_item_counts(rows: DataFrame, window: int, delay: int) -> DataFrame:
    views, clicks = _sum("n", "item_id", window, 0), _sum("clicked", "item_id", window, delay)
    rate = (F.col("item_clicks") + 1) / (F.col("item_views") + 10)
    rows = rows.withColumns({"item_views": views, "item_clicks": clicks})
    return rows.withColumn("item_rate", rate.cast("float"))


def with_user_figures(rows: DataFrame, window: int, delay: int) -> DataFrame:
    clicks, views = (_sum(name, "user_id", window, delay) for name in ("clicked", "n"))
    idle = F.col("ts") - F.max("ts").over(_up_to("user_id", 0))
    columns = {"user_rate": F.try_divide(clicks, views).cast("float"), "user_idle": idle}
    if "clicked_items" in rows.columns:
        known, expired = (_total("clicked", "user_id", age) for age in (delay, window))
        first = F.greatest(expired, known - HISTORY_LENGTH)
        columns["clicked_items"] = F.slice("clicked_items", first + 1, known - first)
    seconds = F.when(F.col("user_idle") <= window, F.col("user_idle") / 1000).cast("float")
    return rows.withColumns(columns).withColumn("user_idle", seconds)


def with_history(rows: DataFrame) -> DataFrame:
    """All of a user's clicks, listed once. `with_user_figures` cuts each row's part out of it."""
    user = Window.partitionBy("user_id").orderBy("ts", "slot")
    whole = user.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    clicked = F.when(F.col("clicked") == 1, F.col("item_id"))
    return rows.withColumn("clicked_items", F.collect_list(clicked).over(whole))


def _beside(rows: DataFrame, earlier: DataFrame) -> DataFrame:
    """`n` is the number of events that a row stands for."""
    return rows.withColumn("n", F.lit(1)).unionByName(earlier, allowMissingColumns=True)


def _own(rows: DataFrame) -> DataFrame:
    return rows.where("request_id IS NOT NULL").drop("n")


def _sum(name: str, key: str, window: int, delay: int) -> Column:
    """Two running totals. Spark would add up a sliding frame anew for each row."""
    return _total(name, key, delay) - _total(name, key, window)


def _total(name: str, key: str, age: int) -> Column:
    return F.coalesce(F.sum(name).over(_up_to(key, age)), F.lit(0))


def _up_to(key: str, age: int) -> Window:
    return Window.partitionBy(key).orderBy("ts").rangeBetween(Window.unboundedPreceding, -age - 1)
