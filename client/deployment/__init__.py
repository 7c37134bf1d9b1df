"""A hospital's side of a deployment: its kit, its connection and its resident worker."""
