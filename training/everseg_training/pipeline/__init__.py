"""`learn`, with one module a stage: plan, keep, fit, gate, publish. `run.py` joins them."""
