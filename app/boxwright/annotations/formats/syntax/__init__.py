"""The file syntaxes that annotation formats are written in."""
