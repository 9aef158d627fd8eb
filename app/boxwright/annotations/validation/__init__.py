"""Checks and repairs of the parsed boxes."""
