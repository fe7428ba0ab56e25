"""The plugins that come with pureflux. They use only what any plugin can."""
