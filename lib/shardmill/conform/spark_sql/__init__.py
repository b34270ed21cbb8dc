"""`sql: spark`: Spark's expressions as DuckDB's, with the values of Spark in its ANSI mode.

Only what is listed here is translated, and tests/conform/test_spark_sql.py runs all of it beside
Spark. Where Spark raises an error, the translation fails too, which rejects the row.
"""
