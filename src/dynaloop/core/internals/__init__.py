"""All reaches into other libraries' internals, each only on versions that it was tried on."""
