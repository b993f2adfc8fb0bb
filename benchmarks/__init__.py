"""Measurements of Stillframe beside the tools it replaces."""
