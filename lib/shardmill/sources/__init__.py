"""Finding input files, and reading them into batches of raw columns."""
