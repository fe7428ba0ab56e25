"""Ingest, the job state machine, the queue and job listing."""
