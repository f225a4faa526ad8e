"""A real Prometheus server on loopback."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import urllib3

from lab import tools
from lab.api import Object, Objects
from lab.errors import LabError
from lab.processes import LOOPBACK, Process


class Prometheus:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self._address = f"{LOOPBACK}:{port}"
        self._process: Process | None = None
        self.url = f"http://{self._address}"

    def start(
        self,
        targets: Mapping[str, str],
        rule_files: Sequence[Path] = (),
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Starts afresh, scraping each job's `host:port` and evaluating the rules every second."""
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(file.resolve()) for file in rule_files],
            "scrape_configs": [
                {
                    "job_name": job,
                    "honor_labels": True,
                    "static_configs": [{"targets": [address], "labels": dict(labels or {})}],
                }
                for job, address in targets.items()
            ],
        }
        (self._folder / "prometheus.yml").write_text(json.dumps(config))
        self._process = Process(
            [tools.BIN / "prometheus", f"--web.listen-address={self._address}"],
            self._folder / "prometheus.log",
        )
        self._process.wait_until(self._ready, "Prometheus")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each series in an instant query's answer."""
        result = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def alerts(self) -> Objects:
        """The alerts that are pending or firing."""
        return list(self.get("alerts")["alerts"])

    def get(self, endpoint: str, **parameters: str) -> Any:
        """The data of any `/api/v1` endpoint."""
        url = f"{self.url}/api/v1/{endpoint}"
        reply: Object = urllib3.request("GET", url, fields=parameters, timeout=60).json()
        if reply["status"] != "success":
            raise LabError(f"Prometheus refused {parameters}: {reply['error']}")
        return reply["data"]

    def _ready(self) -> bool:
        try:
            return urllib3.request("GET", f"{self.url}/-/ready", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False
