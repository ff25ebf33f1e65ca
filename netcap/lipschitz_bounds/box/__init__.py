"""Proved upper bounds on the Lipschitz constant over boxes of inputs. docs/proofs/sensitivity.md has the proof."""
