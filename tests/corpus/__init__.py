"""Pages and apps that are hard to prerender, the server that serves them and the checks they must pass."""
