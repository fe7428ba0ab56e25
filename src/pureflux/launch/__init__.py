"""The exec service, the node agent and the job shell."""
