"""Train one lung-disease classifier across hospitals while every scan stays where it is."""
