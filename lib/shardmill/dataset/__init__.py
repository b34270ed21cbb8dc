"""Stored datasets: their manifests, publishing and selection. Knows no Spark."""
