"""One GPU: the Ray actor, launch, verification, timing and telemetry."""
