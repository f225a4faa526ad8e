"""After a run: from a report to a result, and from that to the nodes' records and quarantine."""
