"""A benchmark for adversarially robust out-of-distribution detection."""
