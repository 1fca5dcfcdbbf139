"""Device descriptions as data."""
