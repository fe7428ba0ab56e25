"""Submits one job, or a batch of the jobs of a sweep."""

import os
from collections.abc import Callable, Sequence

import msgspec

from pureflux.client.exchange import Exchange
from pureflux.formats import signature
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.sweep import Sweep, Template
from pureflux.protocol import jobs
from pureflux.protocol.connection import Connection
from pureflux.protocol.message import Message


class Terms(msgspec.Struct, frozen=True):
    """What a submission says besides its jobspec."""

    urgency: int = jobs.URGENCY_DEFAULT
    flags: int = 0


def submit(connection: Connection, jobspec: Jobspec, terms: Terms, warn: Callable[[str], None]) -> int:
    """Return the job's ID, or raise the broker's refusal. `warn` gets what plugins had to say."""
    reply = connection.call("job-ingest.submit", _signed(jobspec.encode(), terms), jobs.Submitted)
    for warning in reply.warnings:
        warn(warning)
    return reply.id


def submit_batch(
    exchange: Exchange,
    template: Template,
    rows: Sequence[tuple[str, ...]],
    terms: Terms,
    on_answer: Callable[[jobs.SweepSubmitted | OSError], None],
) -> None:
    """Submit a job for each of at most MAX_BATCH rows. An error refuses them all."""
    alone = len(rows) == 1 and not template.paths

    def receive(response: Message) -> None:
        if response.number:
            on_answer(response.error())
        elif alone:
            reply = response.decode(jobs.Submitted)
            on_answer(jobs.SweepSubmitted([reply.id], reply.warnings))
        else:
            on_answer(response.decode(jobs.SweepSubmitted))

    document = template.jobspec.document
    payload = msgspec.json.encode(document if alone else Sweep(document, template.paths, rows))
    topic = "job-ingest.submit" if alone else "job-ingest.submit-sweep"
    exchange.request(topic, _signed(payload, terms), receive)


def _signed(payload: bytes, terms: Terms) -> jobs.Submit:
    return jobs.Submit(signature.sign_none(payload, os.getuid()), terms.urgency, terms.flags)
