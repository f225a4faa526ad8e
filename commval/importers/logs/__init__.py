"""Lines that say what went wrong, from any program or the kernel."""
