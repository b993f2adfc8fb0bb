"""A worker's end: taking jobs from a Stillframe server, or from Harper's plugin or template."""
