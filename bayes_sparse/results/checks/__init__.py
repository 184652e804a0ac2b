"""Checks of a fitted model against its training rows. Each returns doubts."""
