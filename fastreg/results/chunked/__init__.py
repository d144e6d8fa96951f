"""The members of a fit whose rows come in chunks. Imported on first use."""
