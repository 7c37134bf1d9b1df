"""A hospital: its case list, scans, features and the ClientApp."""
