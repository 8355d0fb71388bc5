"""Options for XLA, which it reads from the environment. This module imports no JAX."""

import os

# An unknown top-level flag aborts XLA. Under this one, a backend or a release ignores each `xla_`
# key that it does not know.
_XLA_OPTIONS_FLAG = "--xla_backend_extra_options"
_XLA_CPU_OPTIONS = ("xla_cpu_disable_new_fusion_emitters", "xla_cpu_disable_loop_unrolling")


def set_xla_flags() -> None:
    """Adds options that shorten compilation for a CPU to `XLA_FLAGS`, unless it has its own."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    is_file_name = flags and not flags.startswith("--")
    if not is_file_name and _XLA_OPTIONS_FLAG not in flags:
        options = ",".join(f"{name}=true" for name in _XLA_CPU_OPTIONS)
        os.environ["XLA_FLAGS"] = f"{flags} {_XLA_OPTIONS_FLAG}={options}".strip()
