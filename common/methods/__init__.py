"""The classifiers, a file each."""
