"""Configs and plots."""
