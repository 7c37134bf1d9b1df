"""The coordinator's side of a deployment: certificates, the SuperLink and the run."""
