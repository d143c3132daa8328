"""`hpc copy`: files to and from nodes, as their user, round the head.

A copy is an Admin job that runs a `worker` on each node. A `Sender` turns trees into frames, and a
`Receiver` turns frames into trees and answers each. To gather, a worker's sender talks to the
client's receiver over one `link`. To send, the client's sender talks to all receivers at once,
through a `chain`.
"""
