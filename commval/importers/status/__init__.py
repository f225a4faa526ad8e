"""What nvidia-smi, dcgmi and nvidia-imex-ctl print, as the readings that NVML would give."""
