"""The progress bar of a sweep."""

import time
from datetime import timedelta
from typing import Final

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table

from pureflux.cli.submission.streams import Terminal

_REDRAW_SECONDS: Final = 0.1


class Progress:
    def __init__(self, terminal: Terminal, total: int, since: float, *, show_rate: bool) -> None:
        self._terminal = terminal
        self._total = total
        self._show_rate = show_rate
        self._console = Console(highlight=False)
        self._since = since
        self._drawn_at = 0.0

    def update(self, counts: str, completed: int) -> None:
        if time.monotonic() >= self._drawn_at + _REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            self._terminal.show_status(self._line(counts, completed))

    def finish(self, counts: str, completed: int) -> None:
        """Leave the last state on the screen."""
        self._terminal.stdout.write(f"{self._line(counts, completed)}\n".encode(self._console.encoding))

    def _line(self, counts: str, completed: int) -> str:
        elapsed = max(time.time() - self._since, 1e-3)
        rate = f" {completed / elapsed:.1f} job/s" if self._show_rate else ""
        figures = f"{completed / self._total:6.1%}{rate} {timedelta(seconds=int(elapsed))}"
        table = Table.grid(padding=(0, 1), expand=True)
        for ratio in None, 1, None:
            table.add_column(no_wrap=True, ratio=ratio)
        table.add_row(counts, ProgressBar(self._total, completed), figures)
        with self._console.capture() as capture:
            self._console.print(table, width=self._console.width - 1)
        return capture.get().partition("\n")[0]
