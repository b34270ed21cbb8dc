"""Statistics of stored rows: tallies, sketches, drift, vocabularies and the report."""
