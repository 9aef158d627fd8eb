"""The decoder of the detectors that predict a box for every prior or query."""
