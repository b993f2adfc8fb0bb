"""Chromium: finding it, starting it, speaking to it and keeping its tabs warm."""
