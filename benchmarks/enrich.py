"""The benchmark's transform: a join with a table of users."""

from pyspark.sql import functions as F


def with_segments(events, context=None):
    users = events.sparkSession.range(1_000_000).withColumnRenamed("id", "user_id")
    return events.join(F.broadcast(users.withColumn("segment", F.col("user_id") % 7)), "user_id")
