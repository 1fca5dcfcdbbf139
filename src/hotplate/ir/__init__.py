"""The one graph IR, with HLO's operations and semantics."""
