"""What runs a job's tasks: this process, or Spark."""
