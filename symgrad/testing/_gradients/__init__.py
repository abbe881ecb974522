"""Checks of gradient estimators: from their draws, or by integrating their code."""
