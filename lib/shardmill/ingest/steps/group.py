"""One row for each group of events."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F


def group(
    rows: DataFrame,
    by: Sequence[str],
    order: Sequence[str],
    last: int | None,
    events: str,
    totals: Mapping[str, Column] = {},
) -> DataFrame:
    """List each group's rows, or its `last` ones, as structs in the column `events`.

    `order` must leave no ties. `totals` are aggregates over all of a group's rows.
    """
    event = F.struct(*order, *(name for name in rows.columns if name not in (*by, *order)))
    # Shuffling first spares Spark from building partial lists only to take them apart again.
    rows = rows.repartition(*by)
    if last:
        latest_first = Window.partitionBy(*by).orderBy(*map(F.desc, order))
        rows = rows.withColumn("_age", F.row_number().over(latest_first))
        event = F.when(F.col("_age") <= last, event)
    lists = F.sort_array(F.collect_list(event)).alias(events)
    return rows.groupBy(*by).agg(lists, *(total.alias(name) for name, total in totals.items()))
