"""The worker processes that run anchor jobs, and their pool."""
