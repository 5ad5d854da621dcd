"""Holds the templates and figures that all our HTML pages share."""
