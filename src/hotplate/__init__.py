"""hotplate: a compiler and runtime that runs unmodified JAX programs."""
