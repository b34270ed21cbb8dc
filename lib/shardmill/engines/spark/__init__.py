"""Running a job on Spark."""
