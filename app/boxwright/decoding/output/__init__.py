"""The result of a decode, as Python objects, as JSON and as a drawing."""
