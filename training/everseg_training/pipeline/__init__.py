"""`learn`, a file a stage: plan, keep, fit, gate, publish. `run.py` puts them together."""
