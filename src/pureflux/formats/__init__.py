"""The data formats of the Flux RFCs. Nothing here does I/O or needs an instance."""
