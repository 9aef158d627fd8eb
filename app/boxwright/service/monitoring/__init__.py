"""Request logs and metrics. Neither contains request content."""
