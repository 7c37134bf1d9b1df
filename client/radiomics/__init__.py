"""The radiomics engine."""
