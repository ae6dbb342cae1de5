"""What writes to the log: the gateway, the importer and the simulated worlds."""
