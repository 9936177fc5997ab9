"""The papers' incremental protocols, run on the cascade that is served."""
