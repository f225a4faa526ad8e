"""Failure messages that have a known cause. The table is signatures.yaml."""

import re
from functools import cache, lru_cache
from importlib.resources import files

import yaml

from commval.api.model import Model
from commval.judge.advice.mentions import in_doubt, reported
from commval.judge.advice.xids import may_hold_a_fatal_xid, xid_rule, xids_in
from commval.report.model import FindingKind, Remedy, Verdict


class Signature(Model):
    name: str
    keywords: list[str] = []
    """Lower-case words, one of which is in every match: a cheap first test for large logs."""
    pattern: re.Pattern[str] = re.compile("(?!)")
    """Groups whose names begin with `gpu` or `peer` capture GPUs on the node that reports it.

    A row without a pattern matches no text: it is a cause that evidence gives by name.
    """
    kind: FindingKind
    message: str
    next_step: str
    remedy: Remedy | None = None
    points_at_reporter: bool = False
    """Whether the rank that reports it is the one at fault."""
    echo: bool = False
    """Whether healthy GPUs report it too, when a peer fails."""
    spreads: bool = False
    """Whether one cause may make most nodes report it, so that they are then not named."""
    follows_links: bool = False
    """Whether a fault at the far end of its GPUs' links causes it too."""
    aftermath: bool = False
    """Whether a GPU or a link that has failed causes it too, in whatever starts afterwards."""
    explains_nothing: bool = False
    """Whether it only says that a check gave no answer, and so hides no other failure."""
    keeps_links_down: bool = False
    """Whether a healthy HGX node that reports it may have no link up."""
    in_job: bool = False
    """Whether it is a fault of a user's program. In commval's own ranks it means no such thing."""

    def gpus_in(self, text: str) -> list[list[int]]:
        """For each of its messages in `text` that names GPUs, their numbers."""
        groups = [name for name in self.pattern.groupindex if name.startswith(("gpu", "peer"))]
        messages = reported(self.pattern, text) if groups else ()
        named = ([int(found[name]) for name in groups if found[name]] for found in messages)
        return list(filter(None, named))


@cache
def signatures() -> dict[str, Signature]:
    rows = yaml.safe_load(files(__package__).joinpath("signatures.yaml").read_text("utf-8"))
    return {row["name"]: Signature.model_validate(row) for row in rows}


@cache
def signature_keywords() -> tuple[str, ...]:
    """Text whose lower case holds none of these matches no signature."""
    return tuple(dict.fromkeys(word for row in signatures().values() for word in row.keywords))


def match_signature(text: str) -> Signature | None:
    """The likeliest cause that `text` names: an Xid that may be a fault, else a known message."""
    rules = [rule for rule in map(xid_rule, xids_in(text)) if rule.blames]
    rule = min(rules, key=lambda each: each.echo, default=None)
    if rule is None or rule.kind is None:
        return match_message(text)
    return Signature(
        name="xid",
        kind=rule.kind,
        message=f"The driver logged an Xid, {rule.meaning}.",
        next_step=rule.next_step,
        points_at_reporter=True,
        echo=rule.echo,
    )


def match_message(
    text: str, keywords: tuple[str, ...] | None = None, *, of_a_job: bool = False
) -> Signature | None:
    """The first signature of the table that `text` reports. Xids have a check of their own.

    `keywords` are those in the text, if the caller has already looked.
    """
    if keywords is None:
        lowered = text.lower()
        keywords = tuple(word for word in signature_keywords() if word in lowered)
    rows = (row for row in _with_any(keywords) if of_a_job or not row.in_job)
    return next((row for row in rows if any(reported(row.pattern, text))), None)


def may_report_a_fault(text: str, keywords: tuple[str, ...]) -> bool:
    """For a text that reports none for sure."""
    rows = (row for row in _with_any(keywords) if row.kind.verdict is Verdict.FAILED)
    return may_hold_a_fatal_xid(text) or any(any(in_doubt(row.pattern, text)) for row in rows)


@lru_cache(maxsize=1024)
def _with_any(keywords: tuple[str, ...]) -> list[Signature]:
    return [row for row in signatures().values() if not set(keywords).isdisjoint(row.keywords)]
