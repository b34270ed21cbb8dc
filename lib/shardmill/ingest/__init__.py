"""From logs to published shards. The only package that imports pyspark."""
