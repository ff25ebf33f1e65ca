"""A network as a few primitives with concrete shapes, and the one walk that gives them meaning."""
