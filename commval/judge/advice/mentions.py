"""Tells a message that a tool reports from one that a script or a manual only mentions."""

import re
from collections.abc import Iterator

_CONTEXT = 300


def _lead_up(words: str) -> re.Pattern[str]:
    """Matches a text that ends in these words, and then in any prefixes of a message."""
    prefixes = r"(?: (?P<raised>\w+Error:[ ]) | (?:CUDA[ ]error|NVRM|nvidia-nvswitch\d+):[ ] )* $"
    return re.compile(words + prefixes, re.IGNORECASE | re.VERBOSE)


_QUOTED_AFTER = _lead_up(
    r"""
    (?: # A quoted argument: of a traced command, of a search, or in source code.
        (?: (?:^|\s) \++[ ] (?! (?:local[ ]|export[ ])? \w+= ) [a-z][^'"]*
          | \b(?: [efz]?grep | rg | awk | sed | echo | for(?:[ ]\w+[ ]in)? | if | elif | return
                | assert | raise[ ][\w.]+ | print\w* | warn(?=\() | search | compile )
        )
        (?: [ (\[,] | -[\w=-]+[ ] | '[^']*' | "[^"]*" )* (?: '[^']* | [rf]?"[^"]* )
      | patterns [ ]?[:=] [^:=]*
      # A metric's help or an example.
      | \#[ ]HELP[ ].*
      | \b(?: e\.g\. | example | such[ ]as | you[ ]see ) [:,]? [ ] ['"]?
    )
    """
)
# In a comment, denied, supposed or looked for. A script may have put a real message behind these.
_SUPPOSED_AFTER = _lead_up(
    r"""
    (?: (?:^|:)\s* (?:\#|//) [ ][^:]* | (?: pattern | regex | _on_errors? ) = ['"]?
      | \b(?: (?P<denied>no) | 0[ ](?:lines|matches) | if | whether | (?-i:When)
            | (?:check|look|search|scan|watch)(?:ing|ed|s)?[ ]for )
        [ ] (?P<between> (?:\w+[ ]){0,3} ) ['"]?
    )
    """
)
# Words that scripts put before a real message and before a made-up one.
_UNCLEAR_AFTER = _lead_up(
    r"""
    (?: (?:^|[: ]) (?-i:[A-Z]+_[A-Z_]+) = ['"]? | \bwill[ ] (?:\w+[ ]){0,3} ['"]?
      | (?: (?<!ing[ ]) (?<!ed[ ]) (?<!ing[ ]down[ ]) \bon | \b(?:is|are|be)[ ]\w+ed[ ](?:on|for)
          | fake | simulated | injected ) [ ]error:[ ]
      | (?: (?:check|look|search|scan|watch)(?:ing|ed|s)?[ ]for
          | \bno | not[ ](?:report|see|show|raise|log)\w* ) [ ] (?:an[ ]|any[ ]|the[ ])? errors?:[ ]
      | (?: pattern | regex ) ":[ ]?" [^"]*
      | \berrors?[ ](?:list|counters):[ ] | \b(?:error|failed)[ ]checks? (?::[ ]0)? [ ]\(
      | (?: ^ | (?<!gpu)(?<!rank)[:,][ ] | \[ ) 0[ ](?:failed|errors?)\b [^:]*
      | \[[ ]? (?-i:OK|PASS) [ ]?\] (?: (?!fail) . )*
      # In backticks, or in a variable that a shell traces.
      | (?:^|\s) (?: `[^`']* | \++[ ] (?:local[ ]|export[ ])? \w+=.* )
    )
    """
)
_FOUND_ABSENT = re.compile(
    r"""
    (?: [^'"]{0,60}['"] | "[^{}]*\} | \]
      | \.?[ ]?(?: [:=?] | \.\.\. | -> | [ ](?=[ \[-]|not[ ]) | [ ]- )
      | [ ",]* (?:count|total|matches) "? )
    [ :=.>(\[-]*
    (?: 0(?:\.0+)? | no | none | false | ok | pass(?:ed)? | absent | clean | negative
      | not[ ](?:found|seen|present|detected|raised|reported|logged)
      | (?:must|should|does|did)[ ]not[ ](?:appear|occur) )
    (?: [ ](?:match|hit|line|time|occurrence|found)\w* )? \s* (?: $ | [,;)}\]] | \[[ \d]+%\] )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# How callers of CUDA and NVML lead up to the library's name or text for an error.
_FAILED_WITH = re.compile(
    r"""
    (?: error\b | exception\b | \bfail(?:ed|ure)\b | unable[ ]to | cannot | could[ ]not | returned
      | (?<!\w) \[ (?!no[ ]) (?:[\w:. -]*[ ])?
        (?<!\bon[ ]) (?<!after[ ]) (?<!ignore[ ]) (?<!\bexpected[ ])
        (?<!ignored[ ]) (?<!injected[ ]) (?<!simulated[ ])
        (?:error|exception|failed|failure) \]
      | (?: NVML | NVMLError_\w+ | \bGPU[ ]?\d+ | assert
          | (?-i:\bcu(?:da)?[A-Z])\w+(?:\(\))? ) (?=:) )
    (?: .* (?: :[ ] | \b= | \bwith[ ] | results[ ]in[ ] | (?<!,)[ ](?=['"(]) | \d(?=\() )
      | .* \(\d+[ ]vs\.[ ]0\)[ ]+ | \(\d+\),[ ] | [ ] )
    (?: [('"<\[] | b' | CUresult\. | cudaError_t\. )* $
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A quoted item of a list.
_LISTED = re.compile(r"""(?:^\W*|\[|['"], ?)['"]$""")
_ALARM = re.compile(
    r"""\b(?:(?i:fail|failed|fatal|critical|error(?=\]))|ERROR)\b|\wError: |"errors?": ?"""
)
_LABEL = re.compile(r"[^\W\d]: $|\b(?:rank|gpu)[ =]?\d", re.IGNORECASE)
_IN_EXPRESSION = re.compile(r"\].{0,100} in expression ")


def reported(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches of `pattern` that are not searched for, quoted as an example or found absent.

    A group whose name begins with `error` holds a library's name or text for an error. Listings
    hold those too, so it counts only where its line says that something failed with it.
    """
    for found in _unquoted(pattern, text):
        before = _before(text, found.start())
        is_hedged = _SUPPOSED_AFTER.search(before) or _UNCLEAR_AFTER.search(before)
        if not is_hedged and _is_a_reason(found, text):
            yield found


def in_doubt(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches that are whole messages, and of which the line does not show if they happened."""
    for found in _unquoted(pattern, text):
        before = _before(text, found.start())
        if supposed := _SUPPOSED_AFTER.search(before):
            is_pasted = supposed["raised"] or found[0].startswith(("NVRM: ", "SXid ("))
            if is_pasted or _means_something_else(supposed):
                yield found
        elif _UNCLEAR_AFTER.search(before) or _is_a_statement(found[0], before):
            yield found


def _is_a_statement(message: str, before: str) -> bool:
    """Listings hold the names of errors, and sometimes their texts."""
    if " " in message:
        return bool(_ALARM.search(before)) or not _LISTED.search(before)
    return bool(_ALARM.search(before) or _LABEL.search(before))


def _means_something_else(supposed: re.Match[str]) -> bool:
    """As in "ERROR: no progress after ..." and "check for GPUs failed ..."."""
    before, words = supposed.string, (supposed["between"] or "").split()
    is_alarmed = supposed["denied"] and _ALARM.search(before)
    return bool(words and (is_alarmed or "failed" in words or before.endswith("error: ")))


def _unquoted(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    for found in pattern.finditer(text):
        after = text[found.end() : found.end() + _CONTEXT].partition("\n")[0]
        if not (_QUOTED_AFTER.search(_before(text, found.start())) or _FOUND_ABSENT.match(after)):
            yield found


def _is_a_reason(found: re.Match[str], text: str) -> bool:
    group = found.lastgroup or ""
    return bool(
        not group.startswith("error")
        or _FAILED_WITH.search(_before(text, found.start(group)))
        or _IN_EXPRESSION.match(text, found.end(group))
    )


def _before(text: str, position: int) -> str:
    return text[max(0, position - _CONTEXT) : position].rpartition("\n")[2]
