"""A server that times its clients, and a scratch directory to run them in."""

import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from tests.support.environment import build_environment
from tests.support.kernel import Kernel
from wad_magic.testing import ScriptedServer, say
from wad_magic.testing.validation import Prefix, build_prefixes

PRICES = {"input_tokens": 4, "output_tokens": 20, "cache_read_input_tokens": 0.2}
WRITE_PRICES = {"ephemeral_5m_input_tokens": 5, "ephemeral_1h_input_tokens": 8}


class WorkloadServer(ScriptedServer):
    """Answers `steps` requests with `step(n)`, and the next with a final message."""

    def __init__(self, build_step, steps, is_billed=False, **options):
        super().__init__(default=self._build_reply, summary=say("s" * 6000), keep=1, **options)
        self.build_step = build_step
        self.steps = steps
        self.is_billed = is_billed
        self.gaps = []
        self.usages = []
        self.done = threading.Event()
        self._step_count = 0
        self._replied_at = None

    def _build_reply(self, request):
        if b'"tools"' not in request.raw and b'"thread"' not in request.raw:
            return self.summary  # This is how pi asks for one.
        self._step_count += 1
        if self._step_count > self.steps:
            self.done.set()
            return say("Finished.")
        return self.build_step(self._step_count)

    def validate(self, request):
        return (
            build_prefixes(request.body)
            if self.is_billed
            else [Prefix(b"", len(request.raw) // 4, None)]
        )

    def answer(self, request):
        if self._replied_at:
            self.gaps.append(time.perf_counter() - self._replied_at)
        reply, events = super().answer(request)
        self.usages.append(request.usage)
        return reply, self._time_last_event(list(events))

    def _time_last_event(self, events):
        yield from events[:-1]
        self._replied_at = time.perf_counter()
        yield events[-1]

    @property
    def dollars(self):
        flat = [usage | usage["cache_creation"] for usage in self.usages]
        return (
            sum(
                usage[kind] * price
                for usage in flat
                for kind, price in (PRICES | WRITE_PRICES).items()
            )
            / 1e6
        )


@contextmanager
def create_scratch_directory(server_environment):
    with tempfile.TemporaryDirectory() as root:
        working_directory = Path(root, "work")
        working_directory.mkdir()
        yield working_directory, build_environment(Path(root, "home")) | server_environment


@contextmanager
def start_kernel(server_environment, **options):
    with (
        create_scratch_directory(server_environment) as directory_and_environment,
        closing(Kernel(*directory_and_environment, is_cold=True, **options)) as kernel,
    ):
        yield kernel


def measure_megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


@contextmanager
def track_peak_megabytes(pid):
    """Yield a list whose only item is the largest size seen so far."""
    peak = [measure_megabytes(pid)]
    stop = threading.Event()

    def poll_memory():
        while not stop.wait(0.05):
            try:
                peak[0] = max(peak[0], measure_megabytes(pid))
            except psutil.Error:
                return

    threading.Thread(target=poll_memory, daemon=True).start()
    yield peak
    stop.set()


def measure_seconds(action, *arguments):
    start_time = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start_time
