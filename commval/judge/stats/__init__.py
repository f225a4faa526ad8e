"""Numbers only: nothing here knows what a finding is."""
