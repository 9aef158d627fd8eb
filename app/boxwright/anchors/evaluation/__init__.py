"""Metrics of anchor sets, and the recommendation."""
