"""`hpc`, and the command names of HPC Pack.

`main` is the tree of commands, and says which module holds each. They share `parsing`, `flags`,
`selecting` and `listening` for what goes in, and `show`, `fields` and `lines` for what comes out.
"""
