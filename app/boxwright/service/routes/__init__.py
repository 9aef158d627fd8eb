"""Thin routes over the two pipelines."""
