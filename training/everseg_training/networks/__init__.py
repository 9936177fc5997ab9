"""Making a backbone: fetch its weights, export its graph, measure its reference statistics."""
