"""Turns facts into verdicts. It does no I/O beyond reading its own data files and baselines."""

from commval.baselines.matching import load_baselines
from commval.judge.advice.signatures import (
    Signature,
    match_message,
    match_signature,
    signature_keywords,
)
from commval.judge.advice.xids import xid_rule, xids_in
from commval.judge.group import build_report, judge_group, untested_group
from commval.judge.peers import Peers, SpeedSummary, compare_groups, speed_summary
from commval.judge.shrink import shrink_report
from commval.judge.stats.schedule import PairSchedule

__all__ = [
    "PairSchedule",
    "Peers",
    "Signature",
    "SpeedSummary",
    "build_report",
    "compare_groups",
    "judge_group",
    "load_baselines",
    "match_message",
    "match_signature",
    "shrink_report",
    "signature_keywords",
    "speed_summary",
    "untested_group",
    "xid_rule",
    "xids_in",
]
