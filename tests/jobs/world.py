"""Stands in for all that surrounds the state machine, but with the real dependency plugins."""

from collections import defaultdict
from types import SimpleNamespace

from pureflux.formats.eventlog import Event
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.formats.sweep import Template, Variant
from pureflux.jobs.config import Settings
from pureflux.jobs.finder import Finder
from pureflux.jobs.job import Job
from pureflux.jobs.machine import Machine
from pureflux.jobs.plugin_host import PluginHost
from pureflux.jobs.plugin_stack import PluginStack
from pureflux.jobs.summary import summarize

R = ResourceSet([Group(1, 1)], ["host"])
CANCEL = {"type": "cancel", "severity": 0}


def jobspec(cores=1, **system):
    return {
        "version": 1,
        "resources": [{"type": "slot", "count": 1, "label": "s", "with": [{"type": "core", "count": cores}]}],
        "tasks": [{"command": ["true", "word"], "slot": "s", "count": {"per_slot": 1}}],
        "attributes": {"system": system},
    }


def variant(**system):
    return Variant(Template(Jobspec(jobspec(**system))))


def dependencies(*texts):
    """Each is SCHEME:VALUE, perhaps with ?KEY=VALUE&..."""
    found = []
    for text in texts:
        head, _, options = text.partition("?")
        scheme, _, value = head.partition(":")
        found.append(
            {"scheme": scheme, "value": value, **dict(p.split("=") for p in options.split("&") if p)}
        )
    return found


class World:
    def __init__(self, limit=None, stored=None):
        #: What survives a restart.
        self.stored = stored or SimpleNamespace(
            logs=defaultdict(list), jobspecs={}, summaries={}, settings={}
        )
        self.logs, self.limit = self.stored.logs, limit
        self.asked, self.cancelled, self.holding, self.started = {}, set(), set(), {}
        self.interrupted, self.retired, self.jobs, self.scripts = [], [], {}, {}
        self.plugins = PluginStack(self._report)
        self.machine = Machine(self, self.plugins)
        finder = Finder(self.machine, SimpleNamespace(summary=self.stored.summaries.get))
        PluginHost(SimpleNamespace(owner=5), self.machine, finder, self, self.plugins).configure([], Settings)
        self.machine.exec_ready(1.0)
        self.machine.queue.scheduler_ready(limit)

    def submit(self, *depends, urgency=16, spec=None, **system):
        spec = spec or variant(**system, **({"dependencies": dependencies(*depends)} if depends else {}))
        job = self._create(spec, urgency, [])
        self.machine.add(job, 1.0)
        self.settle()
        return job

    def settle(self):
        while self.machine.run_deferred(5.0, 1000):
            pass

    def grant(self, job, now=2.0):
        self._answer(job)
        self.holding.add(job.id)
        self.machine.granted(job, now, R, {"sched": {"resource_summary": "core0"}})

    def confirm_cancel(self, job, now=2.0):
        self._answer(job)
        self.machine.withdrawn(job, now)

    def complete(self, job, status=0, now=3.0):
        del self.started[job.id]
        self.machine.started(job, now)
        self.machine.finished(job, now, status)
        self.machine.released(job, now, "all", final=True)
        self.settle()

    def run(self, job, status=0):
        self.grant(job)
        self.complete(job, status)

    def cancel(self, job):
        self.machine.raise_exception(job, 2.0, CANCEL)
        if job.id in self.cancelled:
            self.confirm_cancel(job)
        self.settle()

    def end_script(self, job, failure=None):
        self.machine.script_finished(job, 4.0, self.scripts.pop(job.id), 256 if failure else 0, failure)

    def replayed(self, jobid):
        job = Job(jobid, self.stored.jobspecs[jobid])
        for event in self.logs[jobid]:
            job.R = R if event.name == "alloc" else job.R
            job.apply(event.timestamp, event.name, event.context)
        return job

    def restarted(self):
        later = World(self.limit, self.stored)
        later.machine.scripts = self.machine.scripts
        later.jobs = {jobid: self.replayed(jobid) for jobid in self.machine.jobs}
        later.holding = {job.id for job in later.jobs.values() if job.has_resources}
        later.machine.restore(list(later.jobs.values()), 9.0)
        later.settle()
        return later

    def names(self, job):
        return " ".join(event.name for event in self.logs[job.id])

    def _create(self, spec, urgency, events):
        jobid = len(self.stored.jobspecs) + 1
        self.stored.jobspecs[jobid] = spec
        self.logs[jobid] = [Event(1.0, "submit", {"userid": 5, "urgency": urgency, "flags": 0}), *events]
        self.jobs[jobid] = self.replayed(jobid)
        return self.jobs[jobid]

    def _answer(self, job):
        del self.asked[job.id]
        self.cancelled.discard(job.id)

    def _report(self, name, error):
        raise error

    # The journal.

    def settings(self, prefix):
        return {
            key.removeprefix(prefix): value
            for key, value in self.stored.settings.items()
            if value and key.startswith(prefix)
        }

    def save_setting(self, name, value):
        self.stored.settings[name] = value

    # The machine's effects.

    def record(self, job, timestamp, name, context):
        self.logs[job.id].append(Event(timestamp, name, context))

    def request_alloc(self, job):
        assert job.id not in self.asked
        assert job.id not in self.holding
        self.asked[job.id] = job

    def cancel_alloc(self, job):
        assert job.id in self.asked
        self.cancelled.add(job.id)

    def reprioritize(self, job):
        assert job.id in self.asked

    def store_resources(self, job, resources):
        assert resources is R

    def free(self, job, resources):
        assert job.id not in self.started
        assert job.id not in self.scripts
        self.holding.remove(job.id)

    def start(self, job, resources, *, reattach):
        assert job.id not in self.started
        assert job.id not in self.scripts
        self.started[job.id] = reattach

    def interrupt(self, job, exception):
        self.interrupted.append(job.id)

    def run_script(self, job, script):
        assert job.id not in self.scripts
        self.scripts[job.id] = script

    def new_attempt(self, job, now):
        link = Event(now, "attempt", {"number": job.attempt + 1, "first": job.first_attempt})
        return self._create(job.jobspec, job.urgency, [link])

    def retire(self, job):
        self.retired.append(job.id)
        self.stored.summaries[job.id] = summarize(job)

    def work_deferred(self):
        pass
