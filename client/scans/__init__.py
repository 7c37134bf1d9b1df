"""Scans and masks as hospitals hold them."""
