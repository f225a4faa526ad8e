"""Where data lives and how it moves: `cuda` on GPUs, `cpu` as a rehearsal."""
