"""Networks, and the layers that keep their per-record gradients quick. Haiku stays in here."""
