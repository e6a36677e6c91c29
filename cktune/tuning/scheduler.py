"""Shares a run's time out among its problems."""

import time
from collections.abc import Sequence
from concurrent.futures import wait

from cktune.tuning.job import Job
from cktune.tuning.observer import Observer
from cktune.tuning.station import Station

# The race may claim this much of a problem's time.
_RACE_SHARE = 0.3
_POLL_SECONDS = 0.5


def run_jobs(jobs: Sequence[Job], station: Station, deadline: float, observer: Observer) -> None:
    """`deadline` is on the monotonic clock. Every problem gets its baseline even when time has run out."""
    for position, job in enumerate(jobs):
        later = [other for other in jobs[position + 1 :] if other.remaining]
        start = time.monotonic()
        # What one problem leaves unused goes to those after it.
        share = (deadline - start) / (1 + len(later))
        observer.job_started(job)
        while step := job.next_candidate():
            track, candidate = step
            if later and all(track.all_requested for track in job.tracks):
                for upcoming in later[0].tracks:
                    upcoming.look_ahead(job.workshop)
            end = start + share - min(job.race_seconds(), _RACE_SHARE * share)
            # A run whose time goes on set-up still has to get somewhere, or running again would never end.
            compulsory = candidate == track.baseline or not track.measured
            while (pending := job.workshop.pending(candidate)) and (compulsory or time.monotonic() < end):
                wait(pending, _POLL_SECONDS)
            if not compulsory and not time.monotonic() < end:
                break
            observer.trial_finished(job, job.run_trial(station, track, candidate))
        job.run_race(station, start + share)
        observer.job_finished(job)
