"""What a hospital does on its own: segment, extract and predict."""
