"""Case lists: a row a case, with its scan or its features."""
