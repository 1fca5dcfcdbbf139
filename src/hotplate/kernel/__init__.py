"""What a kernel is, whatever the target, and how a fusion becomes one."""
