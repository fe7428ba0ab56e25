"""The resource inventory, the matcher and the scheduler."""
