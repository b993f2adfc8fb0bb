"""Turns JavaScript sites into complete static HTML."""
