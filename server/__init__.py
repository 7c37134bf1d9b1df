"""The coordinator: federation, selection, evaluation, report and the ServerApp."""
