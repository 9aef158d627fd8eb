"""Bytes in, named and checked arrays out. The arrays are views on the bytes."""
