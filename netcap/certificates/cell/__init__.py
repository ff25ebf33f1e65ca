"""The method `cell`: Occam's bound for a set of networks around the trained one.

The proof is in docs/proofs/certificates.md.

Two things must be right. `structure`, `grid` and `signs` count the bits that describe a cell, and `margins`, with
`netcap.relaxation`, finds the examples that the whole cell gets right. `search` and `fitting` only choose a cell:
a fault in them makes the certificate higher, never wrong.
"""
