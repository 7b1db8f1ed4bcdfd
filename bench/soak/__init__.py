"""One mix of work and one ledger of checks, under kills, over a long time, and under power cuts."""
