"""Results as text. `pages` and `verdicts` say what is shown, and one module for each format says how."""
