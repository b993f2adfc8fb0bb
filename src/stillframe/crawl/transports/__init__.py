"""The ways of asking a site for a page."""
