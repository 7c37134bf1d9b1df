"""What the coordinator and a hospital both know about a deployment."""
