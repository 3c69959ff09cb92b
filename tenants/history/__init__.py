"""Usage integrated over time, for chargeback."""
