"""Submits and lists mock jobs over a connection."""

import json
import os

from jobs import world

from pureflux.formats import signature
from pureflux.protocol import jobs


def jobspec(cores=1, *, depends=(), **system):
    system = {"exec": {"test": {"run_duration": "0.0001s"}}, **system}
    return world.jobspec(
        cores, **system, **({"dependencies": world.dependencies(*depends)} if depends else {})
    )


def signed(document, userid=None):
    return signature.sign_none(json.dumps(document).encode(), os.getuid() if userid is None else userid)


def submit(client, document, urgency=16, flags=0):
    return client.call("job-ingest.submit", jobs.Submit(signed(document), urgency, flags), jobs.Submitted).id


def sweep(client, rows, paths=(("tasks", 0, "command", 0),), urgency=16, document=None):
    J = signed({"jobspec": document or jobspec(), "paths": paths, "rows": rows})
    return client.call("job-ingest.submit-sweep", jobs.Submit(J, urgency, 0), jobs.SweepSubmitted).ids


def listed(client, attribute="id", **terms):
    request = jobs.ListJobs(**{"max_entries": 0, "attrs": ["all"], **terms})
    return [
        job.get(attribute) for page in client.stream("job-list.list", request, jobs.Jobs) for job in page.jobs
    ]


def summary(client, jobid):
    return client.call("job-list.list-id", jobs.ListJob(jobid, ["all"]), jobs.ListedJob).job


def events(client, jobid):
    watch = client.stream(
        "job-info.eventlog-watch", jobs.EventlogWatch(jobid, "eventlog", 0), jobs.WatchedEvent
    )
    return (json.loads(response.event) for response in watch)


def event_names(client, jobid):
    return [event["name"] for event in events(client, jobid)]


def lookup(client, jobid, key, flags=0):
    return client.call("job-info.lookup", jobs.Lookup(jobid, [key], flags | jobs.LOOKUP_JSON_DECODE), dict)[
        key
    ]
