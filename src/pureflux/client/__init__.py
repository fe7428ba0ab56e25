"""Builds, submits, watches and lists jobs over a connection."""
