"""All that knows JAX. JAX imports this in every process, so it loads nothing until asked for."""

PLATFORM = "hotplate"


def initialize() -> None:
    """Register the platform, if `jax_platforms` names it. JAX calls this once."""
    import jax

    platforms = (jax.config.jax_platforms or "").split(",")  # type: ignore[attr-defined]
    if PLATFORM in platforms:
        from hotplate.plugin.startup import loading_llvm

        with loading_llvm():
            from hotplate.plugin.registration import register
        register(platforms)
