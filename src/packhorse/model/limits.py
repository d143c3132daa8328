"""The size past which input is refused. docs/jobs.md lists these for users."""

DOCUMENT_BYTES = 64 * 2**20  # A job file or a request body.
JOBS_PER_REQUEST = 10_000
TASKS_PER_JOB = 100_000
SWEEPS_PER_JOB = 1_000
GROUP_LINKS = 1_000_000  # Summed over tasks: the groups that each waits for.
SUBTASKS_PER_TASK = 1_000_000
# Linux takes no argument or variable over 128 KiB.
COMMAND_BYTES = 100_000
VALUE_BYTES = 100_000
VARIABLES_BYTES = 500_000  # Those of cluster, job and task together must fit in an exec.
TEXT_BYTES = 4_096  # Names, paths and messages.
LIST_ENTRIES = 10_000
NODES = 10_000  # In a cluster, a node file or a node set.
TOKENS_PER_USER = 100
COPIES_PER_USER = 100  # That run at once.
TESTS = 1_000  # Diagnostic ones in a cluster, and their schedules.
TEST_PARAMETERS = 100
TEST_OUTPUT_BYTES = 2**27  # Of all nodes in one run; each has an equal part,
TEST_NODE_OUTPUT_BYTES = 2**23  # up to this.
ROWS_PER_READ = 10_000  # In a list of HPC Pack's REST API,
SCANNED_ROWS = 200_000  # the jobs or tasks that may be looked at for one page of it,
SCANNED_CHARACTERS = 2**26  # and their commands, names and variables.
REPORTS = 1_000
REPORT_ROWS = 200_000
SERVICES_PER_USER = 1_000  # Each version counts.
SESSIONS_PER_USER = 100
BATCHES_PER_SESSION = 10_000
SOA_MESSAGE_MB = 512  # The most that a service may allow.
METRICS = 200
VALUES_PER_NODE = 1_000  # In one sample, over all metrics and instances.
INSTANCE_CHARACTERS = 100
HISTORY_ROWS, HISTORY_VALUES = 100_000, 500_000  # In one answer. A row is a node's period.
INTEGER = 2**31 - 1
OUTPUT_PREVIEW_BYTES = 4_096
