from commval.judge import build_report, judge_group
from commval.report.render import render_report
from lab.simulated_rack import DeadLinks, SlowGpu, SlowPair, rack_evidence, rack_plan

__all__ = ["DeadLinks", "SlowGpu", "SlowPair", "fleet", "rack", "render"]


def rack(*faults, nodes=18, spec=None, speed=1.0):
    plan = rack_plan(spec, nodes=nodes)
    return judge_group(plan, rack_evidence(plan, *faults, seed=1, speed=speed))


def fleet(group, count, prefix="rack"):
    return [group.model_copy(update={"name": f"{prefix}-{number}"}) for number in range(count)]


def render(format, *groups, **about):
    backend = groups[0].backend if groups else "cuda"
    return render_report(build_report(groups, backend=backend, **about), format)
