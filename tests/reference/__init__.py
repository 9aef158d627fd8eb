"""Slow, obvious oracles and writers of test data. Nothing here imports the package."""
