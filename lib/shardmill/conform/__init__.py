"""Raw columns to the declared types and shapes, for every source. Needs no Spark."""
