"""Tells the links that GPUs lose to something that they share from those that are their own."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import replace
from functools import reduce
from operator import or_

from commval.judge.model.parts import Blame, Part
from commval.judge.model.run import GroupRun

# Two trays that each lose one link pick the same one by chance once in 18 times.
_SEVERAL_TRAYS = 3

BadLinks = Mapping[Part, Set[int]]


def blame_links(run: GroupRun, bad: BadLinks, dead: Collection[Part] = ()) -> Iterator[Blame]:
    """One blame for each shared cause, and then one for each part that has bad links beyond them.

    `dead` GPUs have no link left, and so do not tell which of them failed.
    """
    bad = _without_excused(run, bad, dead)
    roster, left = run.roster, {gpu: set(links) for gpu, links in bad.items()}
    for find in (_to_one_nvswitch, _of_one_number, _as_many_on_each_gpu):
        # A widespread fault hides a smaller one until its links are taken away.
        while found := list(find(run, {g: left[g] for g in left if left[g]}, dead)):
            for shared, address in found:
                if shared.keys() - run.unsettled.keys():
                    yield switch_side(run, shared, address)
                left |= {gpu: left[gpu] - links for gpu, links in shared.items()}
    own = (gpu for gpu in bad if gpu not in run.unsettled and (left[gpu] or not bad[gpu]))
    for blame in roster.split(own):
        yield replace(blame, links=frozenset().union(*(bad[gpu] for gpu in blame.gpus)))


def _without_excused(run: GroupRun, bad: BadLinks, dead: Collection[Part]) -> BadLinks:
    """An unsettled GPU counts only as far as it shows what a judged one does."""
    judged: dict[bool, set[int]] = defaultdict(set)
    for gpu in bad.keys() - run.unsettled.keys() if run.unsettled else ():
        judged[gpu in dead] |= bad[gpu]
    alike = {gpu: bad[gpu] & judged[gpu in dead] for gpu in bad if gpu in run.unsettled}
    return {gpu: alike.get(gpu, bad[gpu]) for gpu in bad if alike.get(gpu, True)}


def spares_no_witness(run: GroupRun, gpus: Collection[Part]) -> bool:
    """Whether they are all that a passive reading could judge. The rest may have the fault too."""
    judged = run.links.keys() - run.unsettled.keys() if run.plan.is_passive else set()
    return 1 < len(judged) < run.roster.size and judged.issubset(gpus)


def blame_errors(run: GroupRun, bad: BadLinks, *, far_end: bool = False) -> Iterator[Blame]:
    """The same for errors, which are no tray's own on most trays, or on several with no link."""
    for gpus in _by_fabric(run, bad):
        links = {gpu: bad[gpu] for gpu in gpus}
        # Errors that a tool gives for a whole GPU are on all its links.
        read = {gpu: len(run.links[gpu][1].links) for gpu in gpus if gpu in run.links}
        blames = list(blame_links(run, links, [g for g in read if len(bad[g]) == read[g]]))
        own = [gpu for each in blames if each.parts for gpu in each.gpus]
        unplaced = on_several_trays(run, [gpu for gpu in gpus if not bad[gpu]])
        is_shared = far_end or unplaced or run.roster.is_widespread(own)
        yield from [switch_side(run, links)] if is_shared else blames


def switch_side(run: GroupRun, shared: BadLinks, address: str | None = None) -> Blame:
    """No tray is at fault for it, but a node is for an NVSwitch on its own board."""
    links = frozenset[int]().union(*shared.values())
    blame = replace(run.roster.shared(shared), links=links)
    if address or (_trays(shared) == 1 and _rack(run, blame.gpus[0]) is None):
        name = f"NVSwitch {address}" if address else ""
        return replace(blame, parts=(Part(blame.gpus[0].node),), switch=name)
    trays = (tray.name for tray in run.plan.switch_map or () if links.intersection(tray.links))
    return replace(blame, switch=", ".join(trays))


def on_several_trays(run: GroupRun, gpus: Collection[Part]) -> bool:
    return any(_trays(each) >= _SEVERAL_TRAYS for each in _by_fabric(run, gpus))


def _trays(gpus: Collection[Part]) -> int:
    return len({gpu.node for gpu in gpus})


def _rack(run: GroupRun, gpu: Part) -> str | None:
    """Its NVLink domain, or "" if that is unknown. None in an HGX node, which has its own."""
    domains = [each.domain or "" for each in run.readings.get(gpu, ())]
    unknown = None if gpu.node in run.hgx_nodes else ""
    return "" if run.needs_fabric else max(domains, default="") or unknown


def _by_fabric(run: GroupRun, gpus: Collection[Part]) -> list[list[Part]]:
    """Those that may share a switch: each rack's, and each HGX node's."""
    fabrics = defaultdict(list)
    racks = {gpu: _rack(run, gpu) for gpu in gpus}
    # A tray whose domain was not shown is in the only one that was.
    is_one = len(set(filter(None, racks.values()))) == 1
    for gpu, rack in racks.items():
        rack = "" if is_one and rack else rack
        fabrics[rack, gpu.node if rack is None else bool(gpu.node)].append(gpu)
    return list(fabrics.values())


_Found = Iterator[tuple[BadLinks, str | None]]


def _to_one_nvswitch(run: GroupRun, bad: BadLinks, dead: Collection[Part]) -> _Found:
    """On Hopper a link's number identifies no switch, but the address of its far end does."""
    ends = {
        gpu: {e.link: e.switch_address for read in pair for e in read.links if e.switch_address}
        for gpu, pair in (run.links.items() if bad else ())
    }
    usual = reduce(or_, (Counter(each.values()) for each in ends.values()), Counter[str]())
    by_switch: dict[tuple[str, str], dict[Part, set[int]]] = defaultdict(lambda: defaultdict(set))
    for gpu in (gpu for gpu in bad if ends.get(gpu) and gpu not in dead):
        # A link that is down may not say where it leads. The switch that the GPU lacks does.
        lacking = list(usual - Counter(ends[gpu].values()))
        for link in bad[gpu]:
            if address := ends[gpu].get(link, lacking[0] if len(lacking) == 1 else None):
                by_switch[gpu.node, address][gpu].add(link)
    yield from ((gpus, address) for (_, address), gpus in by_switch.items() if len(gpus) > 1)


def _of_one_number(run: GroupRun, bad: BadLinks, dead: Collection[Part]) -> _Found:
    """In a rack, the links of one number are taken to end in one switch."""
    for rack in _by_fabric(run, bad):
        # A cartridge serves one position of many trays, and may take all its links.
        positions = Counter(gpu.gpu for gpu in rack if gpu in dead)
        telling = [g for g in rack if g not in dead or positions[g.gpu] >= _SEVERAL_TRAYS]
        numbers = set[int]().union(*(bad[gpu] for gpu in telling))
        alike = {n: [gpu for gpu in telling if n in bad[gpu]] for n in numbers}
        widest = max(map(_trays, alike.values()), default=0)
        links = {
            n for n in alike if _is_no_chance(alike[n], telling) and _trays(alike[n]) >= widest / 4
        }
        # GPUs that each lose many links have some in common by chance.
        if _trays([gpu for gpu in telling if bad[gpu] <= links]) > 1:
            yield {gpu: bad[gpu] & links for gpu in rack if bad[gpu] & links}, None


def _is_no_chance(alike: list[Part], troubled: list[Part]) -> bool:
    """Several GPUs on each of two trays, or one on several that are half of those in trouble."""
    on_each = Counter(gpu.node for gpu in alike)
    many = len(on_each) >= max(_SEVERAL_TRAYS, _trays(troubled) / 2)
    return many or sum(count > 1 for count in on_each.values()) > 1


def _as_many_on_each_gpu(run: GroupRun, bad: BadLinks, dead: Collection[Part]) -> _Found:
    """Nothing published says that all GPUs number their links alike, so they are counted too."""
    whole = [
        gpu
        for gpus in run.roster.gpus_of.values()
        if len(gpus) > 1 and all(gpu in bad and gpu not in dead for gpu in gpus)
        for gpu in gpus
    ]
    racks = [rack for rack in _by_fabric(run, whole) if _trays(rack) >= _SEVERAL_TRAYS]
    is_all = run.roster.is_everyone(bad) or spares_no_witness(run, bad)
    for gpus in _by_fabric(run, bad) if is_all else racks:
        fewest = min(len(bad[gpu]) for gpu in gpus)
        usual = Counter(link for gpu in gpus for link in bad[gpu])
        yield {gpu: set(sorted(bad[gpu], key=lambda n: -usual[n])[:fewest]) for gpu in gpus}, None
