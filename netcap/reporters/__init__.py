"""Results as text. A module for each command says what is shown, and one for each format says how."""
