"""The generated files and their text."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from monitoring import fleet, rack, reference

_REPOSITORY = Path(__file__).resolve().parent.parent
_DASHBOARDS = _REPOSITORY / "charts" / "commval" / "dashboards"


def files() -> dict[Path, str]:
    return {
        _DASHBOARDS / "fleet.json": _encode(fleet.build()),
        _DASHBOARDS / "rack.json": _encode(rack.build()),
        _REPOSITORY / "docs/reference/metrics.md": reference.page(),
    }


def _encode(dashboard: Dashboard) -> str:
    content = json.loads(JSONEncoder().encode(dashboard.build()))
    for number, panel in enumerate(content["panels"], start=1):
        panel["id"] = number
    return json.dumps(content, indent=2, sort_keys=True) + "\n"
