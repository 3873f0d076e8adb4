"""One test at many sites: their batches, the moderation of their dispersions, and the stages that join the two."""
