"""Pseudo-terminals for tasks. Only a job that asks for one imports this."""
