"""The sparse coding estimators, and their image features."""
