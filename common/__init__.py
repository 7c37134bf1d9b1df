"""What both sides know: the study, stored formats, methods and standardisation."""
