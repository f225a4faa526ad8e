"""Generates the Grafana dashboards in the chart and the metrics reference."""
