"""A site whose commands go by the operator's clock, with readers of what `history` shows."""

import json
import re
from datetime import datetime
from itertools import dropwhile, takewhile
from types import SimpleNamespace
from unittest.mock import patch

from tests.operator.builders import scrape
from tests.operator.site import Site

HOUR = 3600
BOUND = {"size": "512Mi", "minBusBandwidthGBps": 600}
STRICT = {"workloads": [{"type": "mnnvl-bandwidth", "thresholds": [BOUND]}]}
"""A spec that a rack at half its speed fails as a whole."""


class TimedSite(Site):
    def validate(self, *nodes, **spec):
        """Its racks are whole with three trays."""
        target = {"expectedNodes": 3} | ({"nodeNames": list(nodes)} if nodes else {})
        return super().validate(target=target, **spec)

    def commval(self, *words):
        clock = SimpleNamespace(now=lambda _: self.now)
        with (
            patch("commval_cli.history.datetime", clock),
            patch("commval_cli.cluster.by_hand.datetime", clock),
        ):
            return super().commval(*words)

    def shown(self, *words):
        return json.loads(self.commval("history", *words, "-o", "json")[1])

    def summary(self, *words):
        return self.shown("--summary", *words)

    def gpu_hours(self, *words):
        """Held and quarantined, in whole hours."""
        shown = self.summary(*words)
        return round(shown["gpuHoursHeld"]), round(shown["gpuHoursQuarantined"])

    def spells(self, name):
        """Each one's cause, and its whole minutes if it has ended."""

        def minutes(since, until=None, **_):
            times = until and datetime.fromisoformat(until) - datetime.fromisoformat(since)
            return times and round(times.total_seconds() / 60)

        return [(each["cause"], minutes(**each)) for each in self.shown(name)["spells"]]

    def rows(self, *words, under):
        """The cells of the table whose first heading this is."""
        lines = self.commval(*words)[1].splitlines()
        table = takewhile(bool, dropwhile(lambda line: not line.startswith(under), lines))
        return [re.split(" {3,}", line) for line in table][1:]

    def samples(self, metric):
        """By the values of their labels, in the order of the labels' names."""
        found = scrape(self.operator.snapshot)[metric]
        return {tuple(v for _, v in sorted(labels.items())): value for labels, value in found}
