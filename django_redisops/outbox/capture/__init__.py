"""Turning writes to tracked models into events."""
