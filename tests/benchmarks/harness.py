"""Timing of polya against a peer in the same run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def best_time(call, budget=1.0):
    """The shortest of as many runs as fit in `budget` seconds, and the call's result."""
    times = []
    while sum(times) < budget:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


@dataclass
class Race:
    """One job, done by polya and by a peer. `goal` is the least wanted ratio of the peer's time to ours."""

    name: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    goal: float
    # Raises unless the two results agree. None where the peer is a yardstick that does another job.
    check: Callable[[Any, Any], None] | None
    # A slow peer does this fraction of the job, and its time is scaled up.
    peer_share: float = 1.0
    # The peer returns (seconds, result), which leaves out the start of its process.
    peer_times_itself: bool = False
    seconds: float = 1.0

    def run(self):
        self.ours()
        our_time, our_result = best_time(self.ours, self.seconds)
        try:
            peer_time, peer_result = self.peer() if self.peer_times_itself else best_time(self.peer, self.seconds)
        except TimeoutError as error:
            return f"| {self.name} | {duration(our_time)} | {self.peer_name} | {error} | | |"
        if self.check:
            self.check(our_result, peer_result)
        peer_time /= self.peer_share
        ratio = peer_time / our_time
        verdict = "" if ratio >= self.goal else " (missed)"
        return (
            f"| {self.name} | {duration(our_time)} | {self.peer_name} | {duration(peer_time)} "
            f"| {ratio:.3g}× | {self.goal:.3g}×{verdict} |"
        )


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def figure(name, value, goal=""):
    """A row for something that is no race."""
    return f"| {name} | {value} | | | | {goal} |"
