"""Turns a URL into a `Snapshot`."""
