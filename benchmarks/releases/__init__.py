"""How deploys stand up to faults, and how fast they are. The tests run short forms of the same trials."""
