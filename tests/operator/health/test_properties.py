"""Rules 1 to 4 through random histories of repairs, rollouts, runs, commands, races and outages.

A history is a list of numbers, each the seed of one event. One that fails is cut down to the events
that matter, and then told line by line.
"""

import random
from collections import Counter

import pytest

from commval_operator.model import actions as do
from tests.operator.health.watched_site import WatchedSite
from tests.operator.site import PAIRS, QUICK

TRIGGERS = [*[["Join", "Reboot", "DriverChange"]] * 2, ["Join"], ["Reboot"]]
ACTIONS = ["None", "None", "Taint", "Taint", "Taint", "Cordon"]
VARIANTS = {
    "small": {"workloads": [PAIRS | {"sizes": ["1Mi"]}]},
    "two sizes": {"workloads": [PAIRS | {"sizes": ["1Mi", "512Mi"]}]},
    "some GPUs": {"gpusPerNode": 2},
}
MOMENTS = [
    *[do.CommitResult] * 4,
    do.MarkNode,
    do.WriteRecords,
    do.WriteLedger,
    do.Judge,
    do.Action,
]
EVENTS_IN_A_HISTORY = 16


class History:
    def __init__(self, seen):
        self.site, self.seen, self.shelf = WatchedSite(seen), seen, []
        self.trays, self.random = self.site.oracle.trays, random.Random()
        self.played = []

    def play(self, seeds):
        with self.site.on_its_clock():
            for seed in seeds:
                self.played.append(seed)
                self.random.seed(seed)
                self.event()
            self.all_is_mended()

    def event(self):
        site, tray = self.site, self.tray()
        events = {
            self.gpu_breaks: 3,
            self.run_of_a_rack: 4,
            self.repair: 6,
            self.gpu_moves: 4,
            self.change: 4,
            self.command: 3,
            self.command_amid_a_run: 2,
            self.gate_comes_or_goes: 1 if site.oracle.triggers else 4,
            self.kubectl_lifts_a_hold: 1,
            self.outage: 2,
            self.rollout: 2,
            self.switch_fails: 3,
        }
        (event,) = self.random.choices(list(events), events.values())
        if event != self.gpu_breaks and not tray.faults and self.chance(0.5):
            self.gpu_breaks(tray)
        if self.chance(0.45):
            happen = self.random.choice(
                [self.kill, self.kill, self.command, self.command, self.change]
            )
            other = tray if self.chance(0.7) else self.tray()
            site.trap = self.random.choice(MOMENTS), self.random.randrange(3), lambda: happen(other)
        event(tray)
        if self.chance(0.75):
            site.run()
        site.check()

    def chance(self, odds):
        return self.random.random() < odds

    def tray(self):
        """More often one that something is wrong with."""
        odds = [1 + 6 * bool(t.faults) + 3 * any(g.cleared for g in t.gpus) for t in self.trays]
        return self.random.choices(self.trays, odds)[0]

    def suspect(self, tray):
        """The place of a GPU, more often of one with a past."""
        odds = [1 + 20 * (gpu in tray.faults) + 8 * gpu.cleared for gpu in tray.gpus]
        return self.random.choices(range(len(odds)), odds)[0]

    def rack_of(self, tray):
        return [each.name for each in self.trays if each.name[0] == tray.name[0]]

    def on_failure(self):
        return {"onFailure": {"action": self.random.choice(ACTIONS)}}

    # What may happen next.

    def gpu_breaks(self, tray):
        gpu = tray.gpus[self.suspect(tray)]
        self.site.end_launchers()
        self.site.say(gpu.id, "of", tray.name, "breaks")
        gpu.broken = True
        if self.site.oracle.triggers and self.chance(0.5):
            self.site.restart_tray(tray)
        else:
            self.submit(tray, self.random.choice([*["whole"] * 5, "fleet", "alone", *VARIANTS]))
        self.site.run()
        # Most faults come and go.
        gpu.broken = self.chance(0.25)

    def switch_fails(self, _):
        site, trays = self.site, [each for each in self.trays if each.name[0] == "a"]
        site.end_launchers()
        site.say("the switch of rack a fails")
        site.oracle.bad_switches.add("a")
        if site.oracle.triggers and self.chance(0.5):
            site.restart_tray(self.random.choice(trays))
        else:
            tested = [
                each.name for each in self.random.sample(trays, self.random.choice([3, 3, 4]))
            ]
            target = {"nodeNames": tested, "includeCordoned": True}
            site.submit({"target": target} | self.on_failure(), attended=self.chance(0.5))
        site.run()
        if self.chance(0.7):
            site.end_launchers()
            site.oracle.bad_switches.clear()

    def rollout(self, tray):
        site, trays = self.site, [each for each in self.trays if each.name[0] == tray.name[0]]
        site.run()
        site.upgrade_is_due(trays)
        for each in self.random.sample(trays, len(trays)):
            if self.chance(0.2):
                site.stop_operator()
            site.begin_upgrade(each)
            if self.chance(0.8):
                site.check()
            site.end_upgrade(each)
            site.run()

    def submit(self, tray, kind):
        target = {"nodeNames": self.rack_of(tray)}
        if kind == "alone":
            target = {"nodeNames": [tray.name], "groupBy": "node"}
        elif kind == "fleet":
            target = {"nodeNames": [each.name for each in self.trays]}
        spec = {"target": target | {"includeCordoned": True}} | VARIANTS.get(kind, {})
        spec |= {"maxParallelGroups": self.random.choice([1, 2])} | self.on_failure()
        self.site.submit(spec, attended=self.chance(0.5))

    def run_of_a_rack(self, tray):
        self.submit(tray, self.random.choice(["whole", "whole", "fleet", "alone", *VARIANTS]))

    def repair(self, tray):
        place, how = self.suspect(tray), self.random.choice(["reseat", "reboot", "reboot", "swap"])
        if how == "swap":
            self.shelf.append(self.site.fit(tray, place))
        elif how == "reboot":
            self.site.restart_tray(tray)
        tray.gpus[place].broken &= self.chance(0.2)
        if tray.faults and self.chance(0.5):
            self.retest(tray)
        else:
            self.submit(tray, "whole")

    def retest(self, tray):
        self.site.say("commval retest", tray.name)
        trapped = self.site.trap
        code, said = self.site.commval("retest", tray.name, "--timeout", "5m")
        self.site.say("  exits with", code, said.splitlines()[-1][:200])
        self.seen["a retest released its tray"] += code == 0
        self.seen["a retest met a mishap"] += bool(trapped and not self.site.trap)
        if code == 0 and trapped is None:
            assert (tray.faults, tray.held_by_hand) == ({}, False), said

    def gpu_moves(self, tray):
        if self.shelf and self.chance(0.6):
            gpu = self.shelf.pop(self.random.randrange(len(self.shelf)))
            tray = gpu.seen_in if gpu.seen_in and self.chance(0.4) else tray
            self.seen["a failure left the shelf"] += bool(gpu.fault)
        else:
            gpu = self.site.fit(tray, self.suspect(tray))
            tray = self.random.choice(self.trays)
        self.shelf.append(self.site.fit(tray, self.random.randrange(len(tray.gpus)), gpu))
        self.submit(tray, self.random.choice(["whole", "whole", "fleet", "small", "some GPUs"]))

    def change(self, tray):
        how = self.random.choice(["rebooted", "registered again", "renamed"])
        self.seen["registered again with a failure"] += how != "rebooted" and bool(tray.faults)
        if how == "rebooted":
            self.site.restart_tray(tray)
        else:
            self.site.register_again(tray, renamed=how == "renamed")

    def command(self, tray, meanwhile=None):
        held = [each for each in self.trays if each.held_by_hand]
        what = self.random.choice(["hold", "release", "lift"])
        if what != "hold" and held and self.chance(0.5):
            tray = self.random.choice(held)
        self.site.command(what, tray, meanwhile)

    def command_amid_a_run(self, tray):
        site, gpu = self.site, tray.gpus[self.suspect(tray)]
        site.trap, was_broken = None, gpu.broken
        gpu.broken |= self.chance(0.6)
        self.submit(tray, "whole")
        site.operate()
        site.end_launchers()
        gpu.broken = was_broken
        self.command(tray, (self.random.randrange(2), site.operate))

    def gate_comes_or_goes(self, tray):
        if self.site.oracle.triggers:
            self.seen["a gate was deleted over a failure"] += any(
                each.is_taken_out and each.must_wait for each in self.trays
            )
            self.site.delete_gate()
            return
        self.site.rest()
        template = QUICK | {"target": {"includeCordoned": True}} | self.on_failure()
        self.site.add_gate(self.random.choice(TRIGGERS), template)
        for each in self.random.sample(self.trays, self.random.choice([0, 1, 3])):
            self.site.restart_tray(each)
        self.site.check()

    def kubectl_lifts_a_hold(self, tray):
        self.site.restart_tray(tray)
        self.site.rest()
        if self.site.node(tray.name).is_held:
            self.seen["kubectl lifted a hold"] += 1
            self.site.untaint_by_hand(tray)
            self.site.rest()

    def kill(self, _):
        self.site.kill()

    def outage(self, tray):
        self.site.trap = None
        if self.chance(0.5):
            self.submit(tray, "whole")
            self.site.operate()
        self.site.stop_operator()
        for _ in range(3):
            self.random.choice([self.command, self.change])(
                tray if self.chance(0.7) else self.tray()
            )

    def all_is_mended(self):
        """Whatever has happened, the way back into service is open."""
        site = self.site
        site.say("all is mended")
        site.run()
        site.oracle.bad_switches.clear()
        for tray in self.trays:
            for gpu in tray.gpus:
                gpu.broken = False
        for tray in self.trays:
            if tray.held_by_hand:
                site.command("lift", tray)
            for place, gpu in enumerate(tray.gpus):
                if (gpu.fault and gpu.fault.again) or (
                    gpu in tray.faults and tray.faults[gpu].again
                ):
                    site.fit(tray, place)
        target = {"nodeNames": [each.name for each in self.trays], "includeCordoned": True}
        site.submit({"target": target} | VARIANTS["two sizes"], attended=True)
        site.run()
        for tray in self.trays:
            if site.status()[tray.name]["state"] != "fit":
                self.retest(tray)
        site.check()
        assert (set(site.states().values()), site.out) == ({"fit"}, [])


def failure_of(seeds, seen):
    """The error that ends this history, with the history's story as a note."""
    history = History(seen)
    try:
        history.play(seeds)
    except Exception as error:
        error.add_note("\n".join([f"The history {history.played}:", *history.site.log]))
        error.seeds = history.played
        return error
    return None


def shortest(error):
    for seed in error.seeds:
        error = failure_of([each for each in error.seeds if each != seed], Counter()) or error
    return error


def seeds_of(number):
    return list(range(number * 100, number * 100 + EVENTS_IN_A_HISTORY))


SITUATIONS = {
    "a failure moved",
    "a failure came back",
    "renamed with a failure",
    "registered again with a failure",
    "a pass on some GPUs cleared nothing",
    "a pass alone made no tray fit",
    "a pass small made no tray fit",
    "a weaker pass cleared nothing",
    "an unattended pass cleared nothing",
    "cleared after a reboot",
    "cleared after a swap",
    "failed on, uncleared",
    "a pass did not clear a second failure",
    "failed while the gate held it",
    "stayed out when its hold was lifted",
    "hold with the operator down",
    "release with the operator down",
    "hold within an operator's step",
    "the operator worked during a command",
    "the operator met a conflict",
    "killed in CommitResult",
    "passed its gate",
    "held amid its upgrade",
    "a gate ran amid a rollout",
    "held for its rack's failure",
    "a gate found a rack's failure",
    "a rack's failure cleared",
}
"""The histories must reach each of these, or the rules hold for want of trying."""


@pytest.mark.parametrize(
    "numbers",
    [
        pytest.param([*range(5), 30, 38, 42], marks=pytest.mark.slow, id="few"),
        pytest.param(range(300), marks=pytest.mark.exhaustive, id="many"),
    ],
)
@pytest.mark.timeout(3600)
def test_any_history_keeps_the_rules_and_can_be_mended(numbers):
    seen = Counter()
    for seeds in map(seeds_of, numbers):
        if error := failure_of(seeds, seen):
            raise shortest(error)
    assert SITUATIONS - (+seen).keys() == set()
