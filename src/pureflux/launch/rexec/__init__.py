"""The subprocess server (RFC 42): runs commands on a broker's node, outside any job."""
