"""From what the checks saw to one finding for each cause, and what to do about it."""
