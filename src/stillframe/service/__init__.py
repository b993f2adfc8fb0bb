"""The snapshot server."""
