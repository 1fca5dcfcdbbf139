"""From a fused module to an executable: order of execution, buffers and thunks."""
