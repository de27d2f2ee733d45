"""Reporting the score from inside the job that tries the proposed cells."""

from statistics import fmean

from wad_magic.evaluation.significance import extract_samples
from wad_magic.jobs import worker


def report_score(value: object) -> None:
    """Print the `value` of the score expression, and send it to the kernel if it is a score."""
    samples = extract_samples(value)
    print("The score is", f"{fmean(samples):.10g}" if samples else repr(value))
    if samples:
        worker.active_workers[0].send_score(fmean(samples))
