"""Message routing, the local socket, attributes and the log."""
