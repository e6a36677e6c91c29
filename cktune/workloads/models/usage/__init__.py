"""How often a model's layers make each call, which a run logs for the model's summary."""
