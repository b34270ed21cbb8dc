"""A transform that labels each impression with whether it was clicked within a day."""

from pyspark.sql import functions as F


def with_clicks(impressions, context):
    clicks = context.also["clicks"].groupBy("impression_id").agg(F.collect_list("ts").alias("at"))
    deadline = F.col("ts") + F.expr("INTERVAL 24 HOURS")
    in_time = F.exists("at", lambda click: click.between(F.col("ts"), deadline))
    labelled = impressions.join(clicks, "impression_id", "left")
    return labelled.withColumn("clicked", F.coalesce(in_time, F.lit(False)))
