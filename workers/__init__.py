"""One GPU: the Ray actor, launch, verification, timing and telemetry."""

from ..kernels import former_paths  # noqa: F401 (it installs itself)
