"""Features on the client API, with the programs that they run on nodes."""
