"""Checks that tensors can come from the named model, and suggestions for when they cannot."""
