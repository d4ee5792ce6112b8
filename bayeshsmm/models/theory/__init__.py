"""The theory of the chain: functions of a model's values alone, and counts of data."""
