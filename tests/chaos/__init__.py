"""`make chaos`: flows run while their workers, their site, their broker and their database are broken."""
