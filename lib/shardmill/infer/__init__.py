"""Proposing a pipeline for some logs."""
