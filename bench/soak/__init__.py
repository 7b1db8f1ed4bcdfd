"""Mixed work for a long time, with faults and kills."""
