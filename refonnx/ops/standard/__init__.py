"""The operators of the default domain, one module for each family."""
