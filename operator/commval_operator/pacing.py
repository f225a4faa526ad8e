"""How much of a namespace is read at once, and how often."""

_FEW_RUNS = 20
_BATCHES_IN_FLEET = 7
LARGEST_BATCH = 100
"""Its names go into a URL, and proxies take 8 KiB."""
_SHARE_WORTH_A_LISTING = 0.25
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 1, 30
_LONGEST_POLL_SECONDS_A_RUN = 0.2
_POLL_SHARE_OF_CPU, _POLL_SHARE_OF_TIME = 0.05, 0.2
_REST_PER_QUEUED_STEP = 0.04


def batch_size(runs: int) -> int:
    """The API server scans all pods and nodes for a batch, so a larger fleet gets larger ones."""
    return min(LARGEST_BATCH, max(_FEW_RUNS, runs // _BATCHES_IN_FLEET))


def readings(stale: set[str], runs: int) -> list[list[str] | None]:
    """Batches of runs to read by name, or None for one listing of all where that is cheaper."""
    if len(stale) > max(_FEW_RUNS, _SHARE_WORTH_A_LISTING * runs):
        return [None]
    ordered, size = sorted(stale), batch_size(runs)
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def rest_after_poll(seconds: float, cpu_seconds: float, runs: int, backlog: int = 0) -> float:
    """Polls keep to a share of the time, though a slow API server must not put one off for long.

    That limit grows with the runs. A fixed one would give polls an ever larger share.
    While steps queue, most of what a poll could find would only join the queue.
    """
    rest = max(cpu_seconds / _POLL_SHARE_OF_CPU, seconds / _POLL_SHARE_OF_TIME)
    rest = max(rest, backlog * _REST_PER_QUEUED_STEP)
    return min(_longest_rest(runs), max(_SHORTEST_POLL_SECONDS, rest))


def may_poll_by_name(unqueued: int, runs: int, backlog: int) -> bool:
    """Nothing is decided about a run whose step queues, so a poll need read only the others."""
    return backlog > _FEW_RUNS and unqueued <= _SHARE_WORTH_A_LISTING * runs


def listing_is_overdue(seconds_since_listing: float, runs: int) -> bool:
    """Only a listing finds what users have deleted or left behind."""
    return seconds_since_listing >= _longest_rest(runs)


def _longest_rest(runs: int) -> float:
    return max(_LONGEST_POLL_SECONDS, runs * _LONGEST_POLL_SECONDS_A_RUN)
