"""The resource graph of RFC 4."""
