"""Bounds on what the parsers accept. Each is far above real use; docs/jobspec.md lists them."""

MIB = 1 << 20

MAX_ID = (1 << 24) - 1
"""The largest id in an idset that is held as a bit mask: a rank, a core or a task."""

MAX_TASKS = MAX_ID + 1
MAX_COUNT = (1 << 63) - 1
MAX_DIGITS = 20
"""In any decimal number that is written as text."""

MAX_DURATION = 1e11
"""A jobspec's time limit in seconds: some 3,000 years, so that its end is still a date."""

MAX_HOSTS = 1 << 20
MAX_HOST_LENGTH = 255

MAX_DOCUMENT_BYTES = 64 * MIB
MAX_YAML_VALUES = 250_000
"""Keys and values in a YAML file, counted with its aliases expanded."""

MAX_NESTING = 100
"""Levels of lists and mappings in a document."""

MAX_JOBSPEC_BYTES = 32 * MIB
"""As JSON, with its files. Two layers of base64 leave it under half the limit of a message."""

MAX_DEPTH = 32
"""Levels of resources, of constraints, and of brackets in a shape or query."""

MAX_VERTICES = 4096
MAX_TASK_ENTRIES = 4096
MAX_CONSTRAINT_TERMS = 10_000
MAX_ARCHIVE_ENTRIES = 10_000
MAX_PATH_LENGTH = 4096

MAX_LINE_LENGTH = 128 * 1024
"""Characters in a shape, a query, a count, or a command written as one string."""

MAX_SIGNATURE_HEADER_BYTES = 64 * 1024
MAX_REPEATED_OUTPUT_BYTES = 128 * MIB
"""What the `repeat` of one output event may stand for."""
