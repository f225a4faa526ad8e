"""Training jobs that hang for a known reason: real ones to record, and simulated ones."""
