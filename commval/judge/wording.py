"""Writes a fact's sentence and advice, from its rows of problems.yaml. No other code does."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from string import Formatter
from typing import Any

from commval.judge.model.fact import Fact, Phrase, phrase
from commval.judge.model.parts import Blame, Part
from commval.judge.model.problems import problems
from commval.report.model import Finding, SwitchSide
from commval.words import clipped, counted, figure, listed

_LONGEST_BEFORE_ALSO = 1200
# A node's name keeps its case, even where a sentence begins with it.
_OPENING = re.compile(r"^(?=a GPU|every GPU)\w")


def worded(fact: Fact, pods: Collection[str] = ()) -> Finding:
    """`pods` are hosts that are no part to pull."""
    slots, remedy = _slots(fact, pods), None
    if named := [node for node in fact.blame.nodes if node in pods]:
        parts = tuple(part for part in fact.blame.parts if part.node not in pods)
        fact = replace(fact, blame=replace(fact.blame, parts=parts)).remark("in-a-pod", pods=named)
    suspects = {part.key: part.suspect for part in fact.blame.parts}
    for name, values in (fact.what, *fact.remarks):
        row = problems()[name]
        if name != "also" or len(slots["message"]) < _LONGEST_BEFORE_ALSO:
            writer = _Writer({**slots, **values})
            message = _OPENING.sub(lambda found: found[0].upper(), writer.format(row.message))
            slots |= {"message": message.strip(), "next_step": writer.format(row.next_step)}
            remedy = values.get("remedy", remedy if "{next_step}" in row.next_step else row.remedy)
    words = {"message": slots["message"], "next_step": slots["next_step"]}
    excerpt = fact.excerpt and clipped(fact.excerpt)
    if isinstance(original := fact.what.values.get("finding"), Finding):
        return original.model_copy(update={**words, "log_excerpt": excerpt})
    return Finding(
        **words,
        kind=fact.kind,
        scope=fact.blame.scope,
        suspects=list(suspects.values()),
        switch_side=_switch_side(fact.blame),
        remedy=remedy,
        measured=fact.figures.measured,
        expected=fact.figures.expected,
        unit=fact.figures.unit,
        expected_from=fact.figures.source,
        log_excerpt=excerpt,
        reproduce=problems()[fact.what.name].reproduce,
    )


def _slots(fact: Fact, pods: Collection[str]) -> dict[str, Any]:
    """The values that every row may use."""
    blame = fact.blame
    nic = "nic-pair" if blame.one_of_them else "nics" if blame.nodes[1:] else "one-nic"
    return {
        **fact.figures._asdict(),
        "deficit": 1 - fact.figures.share,
        "who": _who(blame),
        "gpus": blame.gpus,
        "nodes": [f"the node of pod {node}" if node in pods else node for node in blame.nodes],
        "nics": [part.nic or "the NIC" for part in blame.parts],
        "links": [f"link {number}" for number in blame.link_numbers],
        "pull": _what_to_pull(blame),
        "mend_nic": Phrase(nic if blame.parts else "check-network", {}),
    }


def _what_to_pull(blame: Blame) -> Phrase:
    if blame.parts:
        is_a_pair = blame.one_of_them and len(blame.nodes) > 1
        if blame.switch is not None:
            return phrase("pull-board", switch=blame.switch or phrase("its-switches"))
        return phrase("pull-both" if is_a_pair else "pull-tray")
    positions, trays = {gpu.gpu for gpu in blame.gpus}, {gpu.node for gpu in blame.gpus}
    if len(positions) == 1 < len(trays) and blame.gpus[0].is_numbered:
        return phrase("check-cartridge", position=blame.gpus[0].gpu)
    if blame.switch:
        return phrase("check-switch-tray", switch=blame.switch)
    return phrase("check-far-end" if blame.link_numbers else "check_switches")


def _switch_side(blame: Blame) -> SwitchSide | None:
    if blame.switch is None:
        return None
    nodes = dict.fromkeys(gpu.node for gpu in blame.gpus if gpu.node)
    return SwitchSide(name=blame.switch or None, links=blame.link_numbers, nodes=list(nodes))


def _who(blame: Blame) -> str:
    nodes = {gpu.node for gpu in blame.gpus if gpu.node}
    if blame.everyone:
        return "every GPU"
    if blame.parts and blame.switch is not None:
        return listed(blame.gpus)
    if blame.among_nodes and nodes and blame.gpus[1:]:
        return f"{len(blame.gpus)} GPUs on {len(nodes)} of the {blame.among_nodes} nodes"
    is_whole = nodes and set(blame.parts) == set(map(Part, nodes))
    return f"every GPU of {listed(blame.nodes)}" if is_whole else listed(blame.gpus)


class _Writer(Formatter):
    """Fills a row's slots. Values are never read as templates, so others' text stays text."""

    def __init__(self, slots: Mapping[str, Any]) -> None:
        self._slots = slots

    def get_value(self, key: int | str, args: Any, kwargs: Any) -> Any:
        return self._slots[str(key)] if key in self._slots else Phrase(str(key), {})

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Fact):
            return worded(value).message
        if isinstance(value, Phrase):
            return _Writer({**self._slots, **value.values}).format(problems()[value.name].message)
        if type(value) in (list, tuple):
            items = [self.format_field(each, "") for each in value]
            return f"{format_spec} ".join(items) if format_spec else listed(items)
        if format_spec[:1].isalpha():
            return counted(value, format_spec)
        return (
            figure(value)
            if isinstance(value, float) and not format_spec
            else format(value, format_spec)
        )
