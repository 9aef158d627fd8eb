"""Resolving which images a trainer learns from, and which it is evaluated on."""
