"""What protects a site's share of a sum: masks, and clipping with noise."""
