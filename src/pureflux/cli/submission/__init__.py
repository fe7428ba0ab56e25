"""What the commands that submit jobs, and show their output, have in common."""
