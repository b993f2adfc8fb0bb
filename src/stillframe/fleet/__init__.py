"""Jobs and their results: what to render, the worker loop, and what a result may replace."""
