"""Hooks that take part in a run, and the ones that ship with it."""
