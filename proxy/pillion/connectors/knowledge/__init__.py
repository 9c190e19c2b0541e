"""Search over passages of documents, by the nearness of their vectors."""
