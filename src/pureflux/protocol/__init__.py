"""Messages, their framing, typed payloads and connections."""
