"""What a workload is written with: its context, collectives, timing and drills."""
