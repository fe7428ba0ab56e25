"""Turns options with replacement strings into few templates, and a row of strings for each job."""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from msgspec import Struct

from pureflux.cli.submission import build, options
from pureflux.cli.submission.fields import Copy, Fields
from pureflux.client.submit import Terms
from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.sweep import Template, may_vary
from pureflux.formats.values import Path

#: Small enough that the first jobs start, and the broker answers others, while the rest are on their way.
BATCH_JOBS: Final = 500
BATCH_CHARACTERS: Final = 4 << 20
MAX_COPIES: Final = 1 << 24

_CACHED_PLANS: Final = 64
_CWD: Final = ("attributes", "system", "cwd")
#: These options reach the jobspec as text, so one jobspec serves all their values.
_TEXT_OPTIONS: Final = ("command", "job_name", "cwd", "input", "output", "error", "log", "log_stderr")
#: These are about the whole command, and are not filled in for each job.
_WHOLE_OPTIONS: Final = ("cc", "bcc", "wait_event", "max_running", "define", "sep")

Row = tuple[str, ...]


class Batch(Struct):
    """Consecutive jobs that share a template. Each has its copy, its fields' values and its row."""

    template: Template
    terms: Terms
    copies: list[Copy] = []
    values: list[list[str]] = []
    rows: list[Row] = []


class Refusal(Struct):
    """A job whose values make no valid jobspec."""

    copy: Copy
    reason: Exception


class _Plan(Struct):
    template: Template
    terms: Terms
    #: For each path of the template, what makes its string from a job's values.
    columns: list[Callable[..., str]]


def copy_ids(cc: str | None, bcc: str | None) -> Iterable[int | None]:
    """The ids of --cc or --bcc, or one None if there are none."""
    if cc is not None and bcc is not None:
        raise FormatError("give only one of --cc and --bcc")
    text = bcc if cc is None else cc
    if text is None:
        return [None]
    try:
        if not (ranges := idset.decode_ranges(text)):
            raise FormatError("it names no id; write a set such as 1-10")
        if (count := sum(ids.stop - ids.start for ids in ranges)) > MAX_COPIES:
            raise FormatError(f"it names {count} ids, and the limit is {MAX_COPIES}; submit fewer at a time")
    except FormatError as error:
        raise FormatError(f"{'--bcc' if cc is None else '--cc'}: {error}") from None
    return itertools.chain.from_iterable(ranges)


class Planner:
    def __init__(self, given: Namespace, fields: Fields, warn: Callable[[str], None]) -> None:
        if build.input_ranks(given.input) is not None:
            raise FormatError(f"--input can name ranks only for flux run; for a file, write ./{given.input}")
        self.fields = fields
        #: The options, with markers in place of their replacement strings.
        self.marked = {
            name: value if name in _WHOLE_OPTIONS else _marked(fields, value)
            for name, value in vars(given).items()
        }
        if given.cc is not None:
            self.marked["env"] = [*(self.marked["env"] or ()), fields.mark("FLUX_JOB_CC={cc}")]
        self._structural = sorted(
            {index for text in self._structural_texts() for index in fields.indexes(text)}
        )
        self._warn = warn
        self._plans: dict[Row, _Plan] = {}

    def batches(self, copies: Iterable[Copy]) -> Iterator[Batch | Refusal]:
        """In the order of `copies`. If the first job is refused, that is raised, and nothing is yielded."""
        batch, characters = None, 0
        for number, copy in enumerate(copies):
            try:
                values = self.fields.values(copy)
                plan = self._plan(values)
                row = tuple([column(*values) for column in plan.columns])
                plan.template.check(row)
            except (FormatError, OSError) as error:
                if number == 0:
                    raise
                if batch:
                    yield batch
                batch = None
                yield Refusal(copy, error)
                continue
            if batch is None or batch.template is not plan.template:
                if batch:
                    yield batch
                batch, characters = Batch(plan.template, plan.terms), 0
            batch.copies.append(copy)
            batch.values.append(values)
            batch.rows.append(row)
            characters += sum(map(len, row))
            if len(batch.rows) == BATCH_JOBS or characters >= BATCH_CHARACTERS:
                yield batch
                batch = None
        if batch:
            yield batch

    def _structural_texts(self) -> Iterator[str]:
        """The values of options that can change what kind of job it is."""
        for name, value in self.marked.items():
            texts = value if isinstance(value, list) else [value]
            yield from (text for text in texts if isinstance(text, str) and not self._is_text(name, text))

    def _is_text(self, option: str, value: str) -> bool:
        if option != "env":
            return option in _TEXT_OPTIONS
        name, equals, _ = value.partition("=")
        return bool(equals) and not name.startswith(("-", "^")) and not self.fields.is_marked(name)

    def _plan(self, values: Sequence[str]) -> _Plan:
        key = tuple([values[index] for index in self._structural])
        if plan := self._plans.get(key):
            return plan
        chosen = Namespace(**{name: self._chosen(name, value, values) for name, value in self.marked.items()})
        terms = options.terms(chosen.urgency, chosen.flags)
        jobspec, warnings = build.build(chosen)
        for warning in warnings:
            self._warn(warning)
        leaves = dict(self._marked_leaves(jobspec.document, ()))
        columns = [self._column(path, text, chosen.cwd) for path, text in leaves.items()]
        if not all(map(may_vary, leaves)):
            return self._plan_of_one(jobspec, terms, dict(zip(leaves, columns, strict=True)), values)
        if len(self._plans) == _CACHED_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[key] = plan = _Plan(Template(jobspec, leaves), terms, columns)
        return plan

    def _plan_of_one(
        self, marked: Jobspec, terms: Terms, columns: dict[Path, Callable[..., str]], values: Sequence[str]
    ) -> _Plan:
        """For a job with a value where the jobs of a template cannot differ."""
        document = self.fields.filled(marked.document, values)
        if _CWD in columns:
            document["attributes"]["system"]["cwd"] = columns[_CWD](*values)
        return _Plan(Template(Jobspec(document)), terms, [])

    def _chosen(self, option: str, value: Any, values: Sequence[str]) -> Any:
        """The option with its structural values filled in, and markers still in its text."""
        if isinstance(value, list):
            return [self._chosen(option, item, values) for item in value]
        if not isinstance(value, str) or self._is_text(option, value):
            return value
        if option == "env" and not value.startswith(("-", "^")):
            name, equals, rest = value.partition("=")
            return self.fields.filled(name, values) + equals + self.fields.filled(rest, _quoted(values))
        return self.fields.filled(value, values)

    def _column(self, path: Path, marked: str, cwd: str | None) -> Callable[..., str]:
        if path == _CWD and cwd is not None:
            # Whether it is relative depends on the job's values.
            fill = self.fields.pattern(cwd).format
            return lambda *values: build.working_directory(fill(*values))
        return self.fields.pattern(marked).format

    def _marked_leaves(self, value: object, path: Path) -> Iterator[tuple[Path, str]]:
        if isinstance(value, str):
            if self.fields.is_marked(value):
                yield path, value
        elif isinstance(value, (dict, list)):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._marked_leaves(item, (*path, step))


def _marked(fields: Fields, value: Any) -> Any:
    if isinstance(value, list):
        return [fields.mark(text) for text in value]
    return fields.mark(value) if isinstance(value, str) else value


def _quoted(values: Sequence[str]) -> list[str]:
    """As they must be written in the value of an environment rule."""
    return [value.replace("$", "$$") for value in values]
