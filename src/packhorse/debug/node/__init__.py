"""The debugger's programs on a node, or on the developer's own machine. For Linux alone.

client -- stream -- relay -- Unix socket -- wrapper -- gdb, or the Python rank itself
"""
