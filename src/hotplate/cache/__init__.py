"""A content-addressed store: memory, then a local folder, then a shared tier.

A cache can only make things faster. Every entry is checksummed and bound to its key, a bad entry is
a miss and is replaced, and a tier that cannot be used costs one warning.
"""
