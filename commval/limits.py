"""Every published limit, in one place."""

from commval.units import KIB, MIB

SPEC_FILE_BYTES = 1 * MIB
WORKLOADS = 64
CASES_PER_WORKLOAD = 256
COMMAND_ARGUMENTS = 64
ARGUMENT_CHARACTERS = 4096
# Read whole. Beyond it, a digest of up to half as much is read too.
COMMAND_OUTPUT_BYTES = 32 * MIB
RANKS_PER_GROUP = 4096
GROUPS = 5000
GROUPS_IN_STATUS = 200
ANALYZE_FILE_BYTES = 256 * MIB
JOB_RANKS = 131_072
JOB_FILES = 2 * JOB_RANKS
POD_LOG_BYTES = 16 * MIB
# A dump of 2,000 entries with their stacks takes about 1 MB.
DUMP_BYTES = 64 * MIB
DUMP_MEMORY_BYTES = 768 * MIB
DUMP_SECONDS = 30
# A rack's report takes 1.2 to 1.8 MB.
REPORT_FILE_BYTES = 1024 * MIB
BUNDLE_BYTES = 256 * MIB
# One for each group, and as many again for what a file manager adds in packing it anew.
BUNDLE_MEMBERS = 2 * GROUPS + 100
EVIDENCE_ENCODED_BYTES = 4 * MIB
EVIDENCE_UNPACKED_BYTES = 64 * MIB
# A run that times this much is a test of speed, and passes only if something judged it.
LARGE_BYTES = 256 * MIB
STORED_REPORT_BYTES = 900 * KIB
WHOLE_MATRIX_RANKS = 144
# Each takes three more copies, loaded and alone, so this bounds a sick rack's time and evidence.
RECHECKED_CELLS = 64
