"""What the command reports as one line and an exit status, rather than as a traceback."""

DIFFERENT = 1
REFUSED = 2


class CommandError(Exception):
    """The command cannot go on, for a reason that its user can act on."""
