"""Admission control, and the reading of options and bodies."""
