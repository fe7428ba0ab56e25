"""Starts an instance: configuration, the services to load, the initial program, shutdown."""
