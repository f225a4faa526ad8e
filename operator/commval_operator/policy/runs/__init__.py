"""During a run: its deadlines, why it is stuck, what it lost, and how it is cleared away."""
