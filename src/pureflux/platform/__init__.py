"""Everything that is particular to Linux."""
