"""Kept until its importers have moved."""

from shardmill.steps.known_at import check_known_at as check_known_at
