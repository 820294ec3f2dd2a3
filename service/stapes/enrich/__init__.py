"""Stages that rewrite a final: the second pass and formatting."""
