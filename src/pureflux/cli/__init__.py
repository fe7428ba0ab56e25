"""The `flux` command: one module per subcommand, imported on demand."""
