"""The card through CUDA and NVML: memory, launches, timers and telemetry."""
